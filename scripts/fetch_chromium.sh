#!/bin/sh
# Unpacks Debian's headless Chromium, with the libraries that this machine lacks, and writes
# DIRECTORY/chromium to start it. It needs no root, and changes nothing outside DIRECTORY.
set -eu
directory=$(realpath -m "${1:?usage: scripts/fetch_chromium.sh DIRECTORY}")

give_up() {
	echo "The reports' tests need Chromium or Chrome. None is on PATH, and $1." >&2
	echo "Install one, or name it with CHROMIUM=/path/to/chrome." >&2
	exit 1
}

command -v apt-get >/dev/null || give_up "there is no apt-get to fetch one"
mkdir -p "$directory"
apt=$(mktemp -d "$directory/apt.XXXXXX")
trap 'rm -rf "$apt"' EXIT
mkdir -p "$apt/lists/partial" "$apt/archives/partial"
# The hooks would refresh the system's own caches.
cat >"$apt/config" <<END
Dir::State::Lists "$apt/lists";
Dir::Cache "$apt";
Debug::NoLocking "true";
APT::Sandbox::User "root";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
END
apt-get -qq -c "$apt/config" update || give_up "apt-get could not list its packages"
apt-get -qq -c "$apt/config" install --download-only --no-install-recommends chromium-headless-shell >/dev/null ||
	give_up "apt-get could not fetch chromium-headless-shell, which only Debian has"
for package in "$apt"/archives/*.deb; do
	dpkg-deb --extract "$package" "$directory"
done

cat >"$directory/fonts.conf" <<'END'
<fontconfig>
  <dir>/usr/share/fonts</dir>
  <dir prefix="relative">usr/share/fonts</dir>
  <include ignore_missing="yes">/etc/fonts/conf.d</include>
  <include ignore_missing="yes" prefix="relative">usr/share/fontconfig/conf.avail/60-latin.conf</include>
  <cachedir prefix="xdg">font-cache</cachedir>
</fontconfig>
END
cat >"$apt/chromium" <<'END'
#!/bin/sh
root=$(dirname "$(realpath "$0")")
lib=lib/$(uname -m)-linux-gnu
export LD_LIBRARY_PATH="$root/$lib:$root/usr/$lib:$root/usr/$lib/pulseaudio"
export FONTCONFIG_FILE="$root/fonts.conf" XDG_CACHE_HOME="$root"
exec "$root/usr/lib/chromium/chromium-headless-shell" "$@"
END
# Make takes the launcher as the sign that all is there, so it comes last.
install "$apt/chromium" "$directory/chromium"
if ! "$directory/chromium" --version; then
	rm "$directory/chromium"
	give_up "the one from apt-get does not start"
fi
