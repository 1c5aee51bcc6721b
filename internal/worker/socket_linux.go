package worker

import (
	"bufio"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A socket carries frames and descriptors. Sending never waits: a worker that is
// busy does not read, and those who send to it include other models' sinks. What
// can pile up is bounded by the protocol.
type socket struct {
	file   *os.File
	raw    syscall.RawConn
	poller poller

	// The reader's alone.
	in      *bufio.Reader
	control []byte
	arrived []int // descriptors whose frames have yet to be read

	mu      sync.Mutex
	backlog []parcel // what a goroutine is writing, if there is any
}

type parcel struct {
	data       []byte
	attachment *os.File // nil, or closed once sent
}

func socketPair() (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	if ours, err = pollable(fds[0]); err != nil {
		_ = unix.Close(fds[1])
		return nil, nil, err
	}
	return ours, os.NewFile(uintptr(fds[1]), "worker socket"), nil
}

func pollable(fd int) (*os.File, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, err
	}
	unix.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "worker socket"), nil
}

func newSocket(file *os.File) *socket {
	raw, _ := file.SyscallConn() // fails only for a nil file
	s := &socket{file: file, raw: raw, control: make([]byte, unix.CmsgSpace(4*16))}
	s.in = bufio.NewReaderSize(s, 64<<10)
	return s
}

// Read is for s.in.
func (s *socket) Read(buffer []byte) (size int, err error) {
	var controlSize int
	if waitErr := s.raw.Read(func(fd uintptr) bool {
		arrived := func() bool {
			size, controlSize, err = receiveNow(fd, buffer, s.control)
			return !errors.Is(err, unix.EAGAIN)
		}
		return arrived() || s.poller.await(arrived)
	}); waitErr != nil || err != nil {
		return 0, errors.Join(waitErr, err)
	}
	if controlSize > 0 {
		messages, _ := unix.ParseSocketControlMessage(s.control[:controlSize])
		for i := range messages {
			fds, _ := unix.ParseUnixRights(&messages[i]) // a missing one fails its frame
			s.arrived = append(s.arrived, fds...)
		}
	}
	if size == 0 {
		return 0, io.EOF
	}
	return size, nil
}

// The socket never blocks, so these two do not tell the scheduler of their system
// calls. In an idle process that would wake its monitor thread at every frame.

func receiveNow(fd uintptr, buffer, control []byte) (size, controlSize int, err error) {
	vector := unix.Iovec{Base: &buffer[0]}
	vector.SetLen(len(buffer))
	header := unix.Msghdr{Iov: &vector, Iovlen: 1, Control: &control[0]}
	header.SetControllen(len(control))
	received, _, errno := unix.RawSyscall(unix.SYS_RECVMSG, fd, uintptr(unsafe.Pointer(&header)), unix.MSG_CMSG_CLOEXEC)
	if errno != 0 {
		return 0, 0, errno
	}
	return int(received), int(header.Controllen), nil
}

func sendNow(fd uintptr, p *parcel) (int, error) {
	if p.attachment != nil {
		return unix.SendmsgN(int(fd), p.data, unix.UnixRights(int(p.attachment.Fd())), nil, unix.MSG_NOSIGNAL)
	}
	sent, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&p.data[0])), uintptr(len(p.data)), unix.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(sent), nil
}

// receive returns the next frame. Its body is the caller's, and is aligned.
func (s *socket) receive() (frameKind, []byte, error) {
	header, err := s.in.Peek(frameHeaderSize)
	if err != nil {
		return 0, nil, err
	}
	size, kind := int(le.Uint32(header)), frameKind(le.Uint32(header[4:]))
	if size > maxFrameSize || kind < frameRequests || kind > lastFrameKind {
		return 0, nil, errMalformed
	}
	_, _ = s.in.Discard(frameHeaderSize) // they are in the buffer
	body := make([]byte, padded(size))
	_, err = io.ReadFull(s.in, body)
	return kind, body[:size], err
}

// takeAttachment returns the oldest descriptor that has arrived, or nil.
func (s *socket) takeAttachment() *os.File {
	if len(s.arrived) == 0 {
		return nil
	}
	fd := s.arrived[0]
	s.arrived = s.arrived[1:]
	return os.NewFile(uintptr(fd), "segment")
}

// send writes whole frames, or copies what does not fit for later. It takes over
// the attachment. A broken socket is the reader's to notice.
func (s *socket) send(frames []byte, attachment *os.File) {
	p := parcel{frames, attachment}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.backlog) == 0 {
		if s.write(&p, false); len(p.data) == 0 {
			return
		}
		go s.writeBacklog()
	}
	p.data = append([]byte(nil), p.data...)
	s.backlog = append(s.backlog, p)
}

func (s *socket) writeBacklog() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.backlog) > 0 {
		p := s.backlog[0]
		s.mu.Unlock()
		s.write(&p, true)
		s.mu.Lock()
		s.backlog[0], s.backlog = parcel{}, s.backlog[1:]
	}
}

// write leaves in p what has yet to be sent. After an error that is nothing.
func (s *socket) write(p *parcel, wait bool) {
	broken := false
	err := s.raw.Write(func(fd uintptr) bool {
		for len(p.data) > 0 {
			sent, err := sendNow(fd, p)
			if errors.Is(err, unix.EAGAIN) {
				return !wait
			} else if broken = err != nil; broken {
				_ = unix.Shutdown(int(fd), unix.SHUT_RDWR) // or half a frame would pass for a whole one
				break
			}
			p.data = p.data[sent:]
			p.detach()
		}
		return true
	})
	if err != nil || broken {
		p.data = nil
		p.detach()
	}
}

func (p *parcel) detach() {
	if p.attachment != nil {
		_ = p.attachment.Close()
		p.attachment = nil
	}
}

// stopReading makes the reader see the end, after the frames that have arrived.
func (s *socket) stopReading() {
	_ = s.raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RD) })
}

// close is the reader's last act.
func (s *socket) close() {
	_ = s.file.Close()
	for _, fd := range s.arrived {
		_ = unix.Close(fd)
	}
}
