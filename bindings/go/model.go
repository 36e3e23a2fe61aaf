// Package sconce runs large language models on any GPU, and on the CPU, through Sconce's C library.
//
// Build that library with `cargo build --release -p sconce-c`, and name its folder in CGO_LDFLAGS (-L).
package sconce

/*
#cgo CFLAGS: -I${SRCDIR}/../c/include
#cgo LDFLAGS: -lsconce_c
#include <stdlib.h>
#include "sconce.h"
*/
import "C"

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"unsafe"
)

// Errors wrap one of these where it applies; test for them with [errors.Is].
var (
	ErrInvalidRequest  = errors.New("sconce: invalid request")
	ErrModel           = errors.New("sconce: unusable model")
	ErrContextOverflow = errors.New("sconce: the prompt does not fit the context")
	ErrDevice          = errors.New("sconce: the device failed")
	ErrOutOfMemory     = errors.New("sconce: out of memory")
	ErrClosed          = errors.New("sconce: the model is closed")
)

// takeError frees the library's error, if there is one.
func takeError(failure *C.SconceError) error {
	if failure == nil {
		return nil
	}
	defer C.sconce_error_free(failure)
	kind, isKnown := map[C.enum_SconceErrorKind]error{
		C.SCONCE_ERROR_KIND_INVALID_REQUEST:  ErrInvalidRequest,
		C.SCONCE_ERROR_KIND_MODEL:            ErrModel,
		C.SCONCE_ERROR_KIND_CONTEXT_OVERFLOW: ErrContextOverflow,
		C.SCONCE_ERROR_KIND_DEVICE:           ErrDevice,
		C.SCONCE_ERROR_KIND_OUT_OF_MEMORY:    ErrOutOfMemory,
	}[C.sconce_error_kind(failure)]
	message := C.GoString(C.sconce_error_message(failure))
	if !isKnown {
		return errors.New("sconce: " + message)
	}
	return fmt.Errorf("%w: %s", kind, message)
}

// withJSON lends fields to call as a C string.
func withJSON(fields map[string]any, call func(*C.char) error) error {
	encoded, err := json.Marshal(fields)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidRequest, err)
	}
	text := C.CString(string(encoded))
	defer C.free(unsafe.Pointer(text))
	return call(text)
}

// A Model is a model on its device. Several goroutines may use one at once.
type Model struct {
	device string
	// Calls hold it for reading, so that Close cannot free the handle under them.
	lock   sync.RWMutex
	handle *C.SconceModel
}

// Load opens a GGUF file or a Hugging Face folder, and loads it on a device.
func Load(path string, options ...LoadOption) (*Model, error) {
	fields := map[string]any{}
	for _, option := range options {
		option(fields)
	}
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	model := &Model{}
	err := withJSON(fields, func(options *C.char) error {
		var failure *C.SconceError
		model.handle = C.sconce_model_load(name, options, &failure)
		return takeError(failure)
	})
	if err != nil {
		return nil, err
	}
	model.device = C.GoString(C.sconce_model_device(model.handle))
	return model, nil
}

// Close frees the model and its device. Replies that are still being generated end with an error.
func (m *Model) Close() error {
	m.lock.Lock()
	defer m.lock.Unlock()
	C.sconce_model_free(m.handle)
	m.handle = nil
	return nil
}

// Device names the devices that the model runs on.
func (m *Model) Device() string {
	return m.device
}

// use makes a call that needs the model's handle, and may fail.
func (m *Model) use(call func(failure **C.SconceError)) error {
	m.lock.RLock()
	defer m.lock.RUnlock()
	if m.handle == nil {
		return ErrClosed
	}
	var failure *C.SconceError
	call(&failure)
	return takeError(failure)
}

// sized makes a call that fills a buffer and gives the size that it needs, again if guess was too small.
func sized[T any](m *Model, guess int, call func([]T, **C.SconceError) C.ptrdiff_t) ([]T, error) {
	for {
		buffer := make([]T, guess)
		if err := m.use(func(failure **C.SconceError) { guess = int(call(buffer, failure)) }); err != nil {
			return nil, err
		}
		if guess <= len(buffer) {
			return buffer[:guess], nil
		}
	}
}

// Tokenize gives the ids that [Model.Complete] would read for text: with the beginning-of-sequence token if the
// model wants one, and with control tokens where the text spells them.
func (m *Model) Tokenize(text string) ([]uint32, error) {
	return sized(m, len(text)+2, func(ids []uint32, failure **C.SconceError) C.ptrdiff_t {
		source, target := (*C.char)(unsafe.Pointer(unsafe.StringData(text))), (*C.uint32_t)(unsafe.SliceData(ids))
		return C.sconce_tokenize(m.handle, source, C.size_t(len(text)), true, true, target, C.size_t(len(ids)), failure)
	})
}

// Detokenize gives the text of ids, control tokens included.
func (m *Model) Detokenize(ids []uint32) (string, error) {
	text, err := sized(m, 4*len(ids), func(text []byte, failure **C.SconceError) C.ptrdiff_t {
		source, target := (*C.uint32_t)(unsafe.SliceData(ids)), (*C.char)(unsafe.Pointer(unsafe.SliceData(text)))
		return C.sconce_detokenize(m.handle, source, C.size_t(len(ids)), target, C.size_t(len(text)), failure)
	})
	return string(text), err
}
