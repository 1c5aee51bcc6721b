package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"neso/client"
	"neso/internal/cli/tensorio"
)

// An inferOutput prints responses as they come, and keeps those that are to be saved.
type inferOutput struct {
	settings *inferSettings
	to       io.Writer
	terminal bool
	numbered bool // each saved name has its response's number
	count    int
	saved    []client.Tensor
	midLine  bool
	escaper  tensorio.Escaper
}

func (o *inferOutput) add(r *client.Response) (err error) {
	if o.settings.savePath != "" {
		for _, t := range r.Outputs {
			if o.numbered {
				t.Name += fmt.Sprint(".", o.count)
			}
			o.saved = append(o.saved, t)
		}
	}
	o.count++
	var text string
	switch {
	case o.settings.json:
		if text, err = tensorio.JSON(r); err != nil {
			return err
		}
	case !o.settings.raw:
		text = tensorio.Text(r)
	case len(r.Outputs) > 0:
		text = tensorio.Raw(r.Outputs[0])
	}
	if o.terminal {
		text = o.escaper.Next(text)
	}
	if text != "" {
		o.midLine = !strings.HasSuffix(text, "\n")
	}
	_, err = io.WriteString(o.to, text)
	return err
}

// finish saves what has come, even if the call then failed, and adds any error to that failure.
func (o *inferOutput) finish(failure error) error {
	if rest := o.escaper.Rest(); o.terminal && (o.midLine || rest != "") {
		fmt.Fprintln(o.to, rest)
	}
	if o.settings.savePath == "" || o.count == 0 && failure != nil {
		return failure
	}
	content, err := tensorio.NPZ(o.saved)
	if err == nil {
		err = os.WriteFile(o.settings.savePath, content, 0o644)
	}
	if err != nil {
		return errors.Join(failure, fmt.Errorf("--save: %w", err))
	}
	return failure
}
