"""What the binary does before a command runs, which every worker pays for too."""

import re

INITIALISER = re.compile(r"^init (\S+) @.* (\d+) bytes, (\d+) allocs$", re.MULTILINE)


def test_packages_do_little_at_the_start(neso):
    trace = neso("version", env={"GODEBUG": "inittrace=1"}).stderr
    found = [(name, int(size), int(count)) for name, size, count in INITIALISER.findall(trace)]
    own = {name: count for name, _, count in found if name.startswith("neso/")}
    assert 0 < sum(own.values()) < 1200, f"use lazy.Regexp or sync.OnceValue: {own}"
    largest = sorted(found, key=lambda initialiser: -initialiser[1])[:10]
    assert sum(size for _, size, _ in found) < 2e6, f"is a new import worth it? {largest}"


def test_the_start_sets_off_no_collection(neso):
    done = neso("version", env={"GODEBUG": "gctrace=1", "GOGC": "100"})
    assert (done.returncode, done.stderr) == (0, "")


def test_unused_methods_are_not_linked(binary):
    """One use of text/template or of reflect's MethodByName keeps them all, which is 12 MB."""
    content = binary.read_bytes()
    linked = [
        method
        for method in ("HeadObject", "DeleteBucketWebsite")
        if f"s3.(*Client).{method}".encode() in content
    ]
    assert linked == ["HeadObject"], "use `make build`; -ldflags=-dumpdep marks a ReflectMethod"
