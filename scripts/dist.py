"""Builds the archives, the Debian packages and their checksums.

The same commit and tools give the same bytes, whoever builds them, wherever and whenever.
"""

import argparse
import gzip
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ARCHITECTURES = ("amd64", "arm64")
# Where CXX and c++ would build for another architecture.
CROSS_COMPILERS = {"amd64": "x86_64-linux-gnu-g++", "arm64": "aarch64-linux-gnu-g++"}
COMMAND = "./cmd/neso"
MANUAL = "share/doc/neso"

# What is shipped as it is: a pattern in the repository, which may hold {arch}, and its folder
# in the tree. Native libraries go in lib/neso.
FILES = {
    "README.md": MANUAL,
    "docs/*.*": f"{MANUAL}/docs",
}
# Off the PATH, where it could hide the real Triton.
LINKS = {"lib/neso/tritonserver": "../../bin/neso"}
COMPLETIONS = {
    "bash": "share/bash-completion/completions/neso",
    "fish": "share/fish/vendor_completions.d/neso.fish",
    "zsh": "share/zsh/vendor-completions/_neso",
}

_VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.]+)?")
_LICENCE = re.compile(r"(licen[cs]e|copying|notice|patents)(?!.*\.go$)", re.IGNORECASE)


def run(*command: str | Path, **env: str) -> str:
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | env, stdout=subprocess.PIPE, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"dist: {' '.join(map(str, command))} failed")
    return done.stdout.strip()


def go(arch: str, *args: str | Path) -> str:
    """Runs Go without the builder's own settings, which would change the result."""
    target = {"GOOS": "linux", "GOARCH": arch, "GOAMD64": "v1", "GOARM64": "v8.0"}
    flags = "-trimpath -buildvcs=false -tags=grpcnotrace"  # the Makefile explains the tag
    return run("go", *args, CGO_ENABLED="0", GOFLAGS=flags, **target)


def commit_time() -> int:
    if named := os.environ.get("SOURCE_DATE_EPOCH"):
        return int(named)
    if not (ROOT / ".git").exists():
        sys.exit("dist: this is not a Git clone; date the files with SOURCE_DATE_EPOCH=SECONDS")
    return int(run("git", "log", "-1", "--format=%ct"))


def commit_version() -> str:
    """Returns the version that a plain `go build` of this tree reports."""
    if not (ROOT / ".git").exists():
        sys.exit("dist: this is not a Git clone; name the version with VERSION=1.2.3")
    dirty = "+dirty" if run("git", "status", "--porcelain") else ""
    newest_first = ["git", "-c", "versionsort.suffix=-", "tag", "--sort=-version:refname"]
    for relation in ("--points-at", "--merged"):
        tags = run(*newest_first, "--list", "v*", relation, "HEAD").split()
        if tag := next(filter(None, (_VERSION.fullmatch(tag[1:]) for tag in tags)), None):
            break
    if tag and relation == "--points-at":
        return tag[0] + dirty
    if not tag:
        base = "0.0.0-"
    elif tag[4]:
        base = f"{tag[0]}.0."
    else:
        base = f"{tag[1]}.{tag[2]}.{int(tag[3]) + 1}-0."
    seconds, commit = run("git", "log", "-1", "--format=%ct %H").split()
    return f"{base}{time.strftime('%Y%m%d%H%M%S', time.gmtime(int(seconds)))}-{commit[:12]}{dirty}"


def debian_version(version: str) -> str:
    """A pre-release follows ~, which sorts first. A hyphen would begin a package's revision."""
    return version.replace("-", "~", 1).replace("-", ".")


def licences(arch: str) -> str:
    """Returns the notices of Go and of every module that is linked, nested ones included."""
    each = (
        "{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}\t{{.Dir}}\t{{$.Dir}}{{end}}{{end}}"
    )
    goroot = Path(go(arch, "env", "GOROOT"))
    modules = {f"Go {go(arch, 'env', 'GOVERSION')}": (goroot, {goroot})}
    for line in filter(None, go(arch, "list", "-deps", "-f", each, COMMAND).splitlines()):
        name, top, package = line.split("\t")
        folders = modules.setdefault(name, (Path(top), set()))[1]
        folders.update(f for f in (Path(package), *Path(package).parents) if f.is_relative_to(top))
    sections = ["The neso binary contains the following software, under these terms."]
    for name, (home, folders) in sorted(modules.items()):
        files = [f for d in folders for f in d.iterdir() if f.is_file() and _LICENCE.match(f.name)]
        if not files:
            sys.exit(f"dist: {name} has no licence file in {home}, so it cannot be shipped")
        for file in sorted(files):
            text = file.read_text("utf-8", "replace").strip()
            sections.append(f"{'=' * 80}\n{name}: {file.relative_to(home)}\n{'=' * 80}\n\n{text}")
    return "\n\n".join(sections) + "\n"


def add_cpp_host(tree: Path, neso: Path, compiler: str) -> None:
    """Has neso compile the host of C++ backends, and puts it where that release looks."""
    with tempfile.TemporaryDirectory() as scratch:
        install = "runtime", "install", "cpp", f"--runtime-dir={scratch}"
        built = Path(run(neso, *install, CXX=compiler, NESO_RUNTIME_LIBRARY="")).parent
        name, version, *_ = built.name.split("-")
        shutil.copytree(built, tree / "lib/neso" / f"{name}-{version}")


def build_tree(tree: Path, version: str, arch: str) -> None:
    """Fills tree with what goes under a prefix such as /usr."""

    def place(name: str) -> Path:
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        return tree / name

    flags = f"-ldflags=-s -w -X neso/internal/cli.release={version}"
    go(arch, "build", flags, "-o", place("bin/neso"), COMMAND)
    place(f"{MANUAL}/THIRD_PARTY_LICENSES").write_text(licences(arch), "utf-8")
    for pattern, folder in FILES.items():
        if not (files := list(ROOT.glob(pattern.format(arch=arch)))):
            sys.exit(f"dist: no file matches {pattern} for {arch}")
        for file in files:
            shutil.copy(file, place(f"{folder}/{file.name}"))
    for name, target in LINKS.items():
        place(name).symlink_to(target)

    host = run("go", "env", "GOHOSTARCH")
    with tempfile.TemporaryDirectory() as scratch:
        runnable = tree / "bin/neso"
        if arch != host:
            runnable = Path(scratch, "neso")
            go(host, "build", flags, "-o", runnable, COMMAND)
        for shell, name in COMPLETIONS.items():
            place(name).write_text(run(runnable, "completion", shell) + "\n", "utf-8")
        compiler = os.environ.get("CXX", "") if arch == host else CROSS_COMPILERS[arch]
        if arch == host or shutil.which(compiler):
            add_cpp_host(tree, runnable, compiler)
        else:
            print(
                f"dist: there is no {compiler}, so the {arch} build lacks the host of C++ backends "
                "and will compile it on first need",
                file=sys.stderr,
            )

    for path in (tree, *tree.rglob("*")):
        if not path.is_symlink():
            path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)


def write_archive(tree: Path, archive: Path, mtime: int) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.mtime = 0, 0, mtime
        member.uname = member.gname = "root"
        return member

    with (
        archive.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.GNU_FORMAT) as tar,
    ):
        tar.add(tree, tree.name, filter=anonymous)  # which sorts each folder


def write_debian(nfpm: str, tree: Path, package: Path, version: str, arch: str, mtime: int) -> None:
    for path in (tree, *tree.rglob("*")):
        os.utime(path, (mtime, mtime), follow_symlinks=False)
    run(
        *(nfpm, "package", "--config=deploy/debian/nfpm.yaml", "--target", package),
        DEB_ARCH=arch,
        DEB_VERSION=debian_version(version),
        DEB_MAINTAINER=os.environ.get("MAINTAINER") or "The Neso project",
        DEB_TREE=str(tree),
        SOURCE_DATE_EPOCH=str(mtime),
    )


def release(out: Path, nfpm: str, version: str, architectures: list[str]) -> None:
    mtime = commit_time()
    out.mkdir(parents=True, exist_ok=True)
    for arch in architectures:
        name = f"neso_{version}_linux_{arch}"
        archive, package = out / f"{name}.tar.gz", out / f"{name}.deb"
        with tempfile.TemporaryDirectory() as scratch:
            tree = Path(scratch, name)
            build_tree(tree, version, arch)
            write_archive(tree, archive, mtime)
            write_debian(nfpm, tree, package, version, arch, mtime)
        print(package, archive, sep="\n", flush=True)
    # An earlier run's files count too, so that the architectures can be built one by one.
    with (out / "SHA256SUMS").open("w") as sums:
        for file in sorted([*out.glob("neso_*.deb"), *out.glob("neso_*.tar.gz")]):
            print(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}", file=sums)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", help="the default comes from the Git tag or commit")
    parser.add_argument("--arch", action="append", choices=ARCHITECTURES, help="repeatable")
    parser.add_argument("--nfpm", default="nfpm", help="the packager's path")
    parser.add_argument("--tree", type=Path, help="only fill this new folder, for one --arch")
    args = parser.parse_args()
    version = (args.version or commit_version()).removeprefix("v")
    if not _VERSION.fullmatch(version):
        parser.error(f"{version!r} is not a version; write one as 1.2.3 or 1.2.3-rc.1")
    if not args.tree:
        release(ROOT / "dist", args.nfpm, version, args.arch or list(ARCHITECTURES))
    elif len(args.arch or ()) == 1:
        build_tree(args.tree.resolve(), version, args.arch[0])
    else:
        parser.error("--tree needs one --arch")


if __name__ == "__main__":
    main()
