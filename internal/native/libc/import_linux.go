package libc

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

var errNotImported = errors.New("it does not import the function")

// replaceImport has the library that holds an address call Go in place of a C function.
// wrap gets the original, and returns a function for purego.NewCallback.
func replaceImport(address uintptr, name string, wrap func(original uintptr) any) error {
	var info struct {
		path *byte
		base uintptr
		_, _ uintptr
	}
	if callGlibc("dladdr", address, uintptr(unsafe.Pointer(&info))); info.path == nil {
		return errors.New("the loader does not know the library")
	}
	path := unix.BytePtrToString(info.path)
	file, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	offset, err := importSlot(file, name)
	if err != nil {
		return fmt.Errorf("%s, %s: %w", path, name, err)
	}
	original, err := purego.Dlsym(purego.RTLD_DEFAULT, name)
	if err != nil {
		return err
	}

	slot, pageSize := info.base+offset, uintptr(os.Getpagesize())
	page := unsafe.Slice((*byte)(unsafe.Pointer(slot&^(pageSize-1))), pageSize)
	if err := unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		return err
	}
	atomic.StoreUintptr((*uintptr)(unsafe.Pointer(slot)), purego.NewCallback(wrap(original)))
	for _, segment := range file.Progs {
		// The loader protects only the whole pages of this segment.
		if end := uintptr(segment.Vaddr+segment.Memsz) &^ (pageSize - 1); segment.Type == elf.PT_GNU_RELRO && offset < end {
			return unix.Mprotect(page, unix.PROT_READ)
		}
	}
	return nil
}

// importSlot returns where the loader puts the address of an imported function. It reads
// the tables raw, as decoding every symbol would add milliseconds to the server's start.
func importSlot(file *elf.File, name string) (uintptr, error) {
	const entrySize = 24 // of an elf.Rela64, and of an elf.Sym64
	read := func(name string) (data []byte) {
		if section := file.Section(name); section != nil {
			data, _ = section.Data() // what is unreadable imports nothing
		}
		return data
	}
	symbols, names, wanted := read(".dynsym"), read(".dynstr"), []byte(name+"\x00")
	// A library built without a procedure linkage table has its imports in the second.
	for _, section := range []string{".rela.plt", ".rela.dyn"} {
		for entries := read(section); len(entries) >= entrySize; entries = entries[entrySize:] {
			symbol := int(elf.R_SYM64(file.ByteOrder.Uint64(entries[8:]))) * entrySize
			if symbol+entrySize > len(symbols) {
				continue
			}
			if at := int(file.ByteOrder.Uint32(symbols[symbol:])); at < len(names) && bytes.HasPrefix(names[at:], wanted) {
				return uintptr(file.ByteOrder.Uint64(entries)), nil
			}
		}
	}
	return 0, errNotImported
}
