package python

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// checkTorchFile spares a file that torch cannot have written the install of gigabytes.
// The worker judges the rest.
func checkTorchFile(path string) error {
	const zip, pickle = "PK", "\x80\x02"
	if extension := filepath.Ext(path); extension != ".pt" && extension != ".pt2" {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	head := make([]byte, len(zip))
	if _, err := io.ReadFull(file, head); err == nil && string(head) != zip && string(head) != pickle {
		return fmt.Errorf("%s is not a file that torch wrote; save the model as model.pt2, with torch.export.save(torch.export.export(...))", path)
	}
	return nil
}
