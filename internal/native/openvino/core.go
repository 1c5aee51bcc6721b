package openvino

import (
	"cmp"
	"unsafe"

	"neso/internal/native/libc"
)

// device is the only one whose plugin is installed.
const device = "CPU"

// A Core reads and compiles models. Properties and extensions are a core's, so each model has its own.
type Core struct {
	lib    *Library
	handle handle
}

// NewCore returns a core with the given properties of the CPU plugin. They apply to
// what it imports as well as to what it compiles. It reads model files into memory:
// left alone it would map them, and answer with whatever they were overwritten by.
func (l *Library) NewCore(properties map[string]string) (*Core, error) {
	c := &Core{lib: l}
	if err := l.call(createCore, uintptr(unsafe.Pointer(&c.handle))); err != nil {
		return nil, err
	}
	if err := cmp.Or(c.loadPlugin(), c.set(nil, map[string]string{"ENABLE_MMAP": "NO"}), c.set(libc.CString(device), properties)); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Core) set(device *byte, properties map[string]string) error {
	var list []property
	for key, value := range properties {
		list = append(list, property{libc.CString(key), libc.CString(value)})
	}
	return c.lib.call(setProperties, c.handle, uintptr(unsafe.Pointer(device)), uintptr(len(list)), uintptr(unsafe.Pointer(unsafe.SliceData(list))))
}

// Close frees the core, after all that it has made is closed.
func (c *Core) Close() { c.lib.invoke(freeCore, c.handle) }

// AddExtension loads a library of operations.
func (c *Core) AddExtension(path string) error {
	return c.lib.call(addExtension, c.handle, uintptr(unsafe.Pointer(libc.CString(path))))
}

// Read reads an IR, with the .bin file of the same name, or an ONNX model.
func (c *Core) Read(path string) (*Model, error) {
	m := &Model{lib: c.lib}
	if err := c.lib.call(readModel, c.handle, uintptr(unsafe.Pointer(libc.CString(path))), 0, uintptr(unsafe.Pointer(&m.handle))); err != nil {
		return nil, err
	}
	return m, nil
}

// Compile returns a compiled model that does not need m to stay open.
func (c *Core) Compile(m *Model) (*Compiled, error) {
	compiled := &Compiled{lib: c.lib}
	if err := c.lib.call(compileModel, c.handle, m.handle, uintptr(unsafe.Pointer(libc.CString(device))), 0, 0,
		uintptr(unsafe.Pointer(&compiled.handle))); err != nil {
		return nil, err
	}
	return compiled, nil
}

// Import is the reverse of Export. The model borrows exported until it is closed.
func (c *Core) Import(exported []byte) (*Compiled, error) {
	compiled := &Compiled{lib: c.lib}
	if err := c.lib.call(importModel, c.handle, uintptr(unsafe.Pointer(unsafe.SliceData(exported))), uintptr(len(exported)),
		uintptr(unsafe.Pointer(libc.CString(device))), uintptr(unsafe.Pointer(&compiled.handle))); err != nil {
		return nil, err
	}
	return compiled, nil
}

// A Compiled model is ready for this processor. It is safe for concurrent use.
type Compiled struct {
	lib    *Library
	handle handle
}

// Close frees the model, after its requests are closed.
func (c *Compiled) Close() { c.lib.invoke(freeCompiled, c.handle) }

// Property returns a value that the plugin has settled on.
func (c *Compiled) Property(key string) (string, error) {
	var text uintptr
	if err := c.lib.call(getProperty, c.handle, uintptr(unsafe.Pointer(libc.CString(key))), uintptr(unsafe.Pointer(&text))); err != nil {
		return "", err
	}
	return c.lib.takeText(text), nil
}

// Export writes the model to a file. The library does not report a write that fails.
func (c *Compiled) Export(path string) error {
	return c.lib.call(exportModel, c.handle, uintptr(unsafe.Pointer(libc.CString(path))))
}
