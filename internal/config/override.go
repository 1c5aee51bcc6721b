package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"neso/internal/infer"
)

// FromJSON parses the configuration that a load call gives in place of the one
// on disk. Like Triton, and unlike protojson, it takes enum values in any case
// and a lone value for a list.
func FromJSON(modelDir, text string) (*Draft, error) {
	return parseJSON(newDraft(modelDir, "the load call's config"), text)
}

func parseJSON(d *Draft, text string) (*Draft, error) {
	if len(text) > maxConfigSize {
		return nil, d.errorf("", "it has %d bytes, above the limit of %d", len(text), maxConfigSize)
	}
	text = strings.TrimPrefix(text, "\ufeff")
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var document any
	if err := decoder.Decode(&document); err != nil {
		return nil, d.errorf("", "it must be JSON, as the model's /config route returns: %w", err)
	}
	if strings.TrimSpace(text[decoder.InputOffset():]) != "" {
		return nil, d.errorf("", "text follows the JSON, which ends at byte %d", decoder.InputOffset())
	}
	if err := d.setMessage(d.cfg.ProtoReflect(), "", document); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *Draft) setMessage(m protoreflect.Message, parent string, value any) error {
	object, err := d.object(parent, value)
	if err != nil {
		return err
	}
	fields := m.Descriptor().Fields()
	for _, key := range slices.Sorted(maps.Keys(object)) {
		fd := fields.ByName(protoreflect.Name(key))
		if fd == nil {
			fd = fields.ByJSONName(key)
		}
		if fd == nil {
			cause, fix := unknownField(m.Descriptor(), parent, key)
			return d.jsonError("", &badValue{cause, fix})
		}
		if object[key] == nil {
			continue
		}
		path := join(parent, fd.TextName())
		if d.has(path) {
			return d.errorf("", "%s is set twice; keep one", infer.Quote(path))
		}
		if err := checkOneof(m, fd); err != nil {
			return d.errorf("", "%w", err)
		}
		d.places[path] = place{}
		if err := d.setField(m, fd, path, object[key]); err != nil {
			return err
		}
	}
	return nil
}

func (d *Draft) setField(m protoreflect.Message, fd protoreflect.FieldDescriptor, path string, value any) error {
	switch {
	case fd.IsMap():
		return d.setMap(m.Mutable(fd).Map(), fd, path, value)
	case fd.IsList():
		items, ok := value.([]any)
		if !ok {
			items = []any{value}
		}
		list := m.Mutable(fd).List()
		for i, item := range items {
			element, err := d.convert(list.NewElement(), fd, index(path, i), item)
			if err != nil {
				return err
			}
			list.Append(element)
		}
		return nil
	default:
		converted, err := d.convert(m.NewField(fd), fd, path, value)
		if err == nil {
			m.Set(fd, converted)
		}
		return err
	}
}

func (d *Draft) setMap(entries protoreflect.Map, fd protoreflect.FieldDescriptor, path string, value any) error {
	object, err := d.object(path, value)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		key, bad := parseScalar(fd.MapKey(), name)
		if bad != nil {
			return d.jsonError(path, bad)
		}
		converted, err := d.convert(entries.NewValue(), fd.MapValue(), index(path, key.Interface()), object[name])
		if err != nil {
			return err
		}
		entries.Set(key.MapKey(), converted)
	}
	return nil
}

// convert returns one JSON value as a field's type. If that is a message, it
// fills in blank.
func (d *Draft) convert(blank protoreflect.Value, fd protoreflect.FieldDescriptor, path string, value any) (protoreflect.Value, error) {
	if fd.Message() != nil {
		return blank, d.setMessage(blank.Message(), path, value)
	}
	text, isString := value.(string)
	switch v := value.(type) {
	case json.Number:
		text = v.String()
	case bool:
		text = strconv.FormatBool(v)
	}
	switch {
	case !isString && (text == "" || fd.Kind() == protoreflect.StringKind):
		return blank, d.jsonError(path, &badValue{cause: "expected " + expectation(fd)})
	case fd.Kind() == protoreflect.EnumKind:
		text = strings.ToUpper(text)
	}
	converted, bad := parseScalar(fd, text)
	if _, isNumber := value.(json.Number); bad != nil && isNumber && bad.fix != "" {
		// In JSON, 8.0 and 1e3 are integers.
		converted, bad = parseScalar(fd, bad.fix)
	}
	if bad != nil {
		return blank, d.jsonError(path, bad)
	}
	return converted, nil
}

func (d *Draft) object(path string, value any) (map[string]any, error) {
	object, ok := value.(map[string]any)
	if !ok {
		return nil, d.jsonError(path, &badValue{cause: "expected a JSON object"})
	}
	return object, nil
}

func (d *Draft) jsonError(path string, bad *badValue) error {
	message := bad.cause
	if path != "" {
		message = fmt.Sprintf("at %s: %s", infer.Quote(path), message)
	}
	if bad.fix != "" {
		message += "; write: " + bad.fix
	}
	return d.errorf("", "%s", message)
}
