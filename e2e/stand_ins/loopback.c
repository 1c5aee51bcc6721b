// Preloaded, this turns a listener on every IPv4 address into one on loopback.
// Triton's SageMaker and Vertex AI ports take no address from its flags.
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *address, socklen_t size) {
  struct sockaddr_in local;
  if (address->sa_family == AF_INET && size >= sizeof local) {
    local = *(const struct sockaddr_in *)address;
    if (local.sin_addr.s_addr == htonl(INADDR_ANY)) {
      local.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    }
    return syscall(SYS_bind, socket, &local, sizeof local);
  }
  return syscall(SYS_bind, socket, address, size);
}
