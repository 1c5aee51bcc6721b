package gguf

var ReadHeader = readHeader
