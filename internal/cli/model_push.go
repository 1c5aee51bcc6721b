package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/backend/onnx/modelfile"
	"neso/internal/infer"
	"neso/internal/repository"
)

const onnxExtension = ".onnx"

func modelPushCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "push NAME PATH",
		Short: "Upload a new version of a model, and serve it",
		Long: `Upload a new version of a model, and serve it. PATH is a model file, a version's
folder, or a model's folder, of which the highest version is sent. If the version does
not load, the server's repository is left as it was.`,
		Example: "  neso model push ranker ranker-v7.onnx",
	}
	version := versionFlag(cmd, "version", "store it as version `N` (default: one above the highest)")
	configFile := cmd.Flags().String("config", "", "store this pbtxt or JSON `FILE` as the config of a model that has none")
	asJSON := jsonFlag(cmd)
	return drivesServer(cmd, func(r *remote, args []string) error {
		p := push{server: r, model: args[0]}
		if cmd.Flags().Changed("config") {
			remove, err := p.useConfig(*configFile)
			if err != nil {
				return fmt.Errorf("--config: %w", err)
			}
			defer remove()
		}
		if err := p.gather(args[1]); err != nil {
			return err
		}
		serving, err := p.send(string(*version))
		if err != nil {
			return err
		}
		return writeServing(cmd.OutOrStdout(), serving, *asJSON)
	})
}

// A push is one upload, from finding its files to the server's answer.
type push struct {
	server *remote
	model  string
	parcel repository.Parcel
	// From --config: the file in the text format, and its default_model_filename.
	configFile, modelFileName string
}

// useConfig returns what removes any file that it made.
func (p *push) useConfig(file string) (remove func(), err error) {
	cfg, isJSON, err := readConfig(file)
	if err != nil {
		return nil, err
	}
	p.configFile, p.modelFileName, remove = file, cfg.GetDefaultModelFilename(), func() {}
	if isJSON {
		p.configFile, remove, err = stageConfig([]byte(prototext.Format(cfg)))
	}
	return remove, err
}

func (p *push) gather(source string) (err error) {
	switch info, statErr := os.Stat(source); {
	case statErr != nil || !info.IsDir():
		err = p.addModelFile(source)
	case repository.IsModelFolder(source):
		err = p.parcel.AddModel(source)
	default:
		err = p.parcel.Add(repository.ArchiveVersionDir, source)
	}
	if err != nil || p.configFile == "" {
		return err
	}
	return p.parcel.Add(path.Join(repository.ArchiveModelDir, repository.ConfigFile), p.configFile)
}

// addModelFile adds a file under the name that the server will look for, and the
// files that hold its weights.
func (p *push) addModelFile(source string) error {
	if _, err := os.Lstat(source); errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("%s does not exist; give a model file, a version's folder or a model's folder", infer.Quote(source))
	}
	if err := repository.CheckArtifact(source); err != nil {
		return err
	}
	extension := strings.ToLower(filepath.Ext(source))
	name := cmp.Or(p.expectedFileName(), "model"+extension)
	if extension == onnxExtension || path.Ext(name) == onnxExtension {
		if err := p.addExternalData(source); err != nil {
			return fmt.Errorf("%s: %w", infer.Quote(source), err)
		}
	}
	return p.parcel.Add(path.Join(repository.ArchiveVersionDir, name), source)
}

// expectedFileName is empty if no config says. A new model has none, and any other
// failure will show again in the push.
func (p *push) expectedFileName() string {
	if p.configFile != "" {
		return p.modelFileName
	}
	var served struct {
		Name string `json:"default_model_filename"`
	}
	_ = p.server.call(http.MethodGet, "/v2/models/"+url.PathEscape(p.model)+"/config", nil, &served)
	return served.Name
}

func (p *push) addExternalData(source string) error {
	outline, err := modelfile.ReadOutline(source)
	if err != nil {
		return err
	}
	for name := range modelfile.ExternalFiles(outline) {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("its external data %s lies outside its folder; export the model with the data beside it", infer.Quote(name))
		}
		if err := p.parcel.Add(path.Join(repository.ArchiveVersionDir, name), filepath.Join(filepath.Dir(source), name)); err != nil {
			return fmt.Errorf("its external data: %w", err)
		}
	}
	return nil
}

func (p *push) send(version string) (serving modelRow, err error) {
	route := controlPath(p.model, "push")
	if err := p.server.checkOwnRoute(route, "copy the version into its repository and load it"); err != nil {
		return serving, err
	}
	if version != "" {
		route += "?version=" + version
	}
	progress, erase := showUpload(p.parcel.Size())
	defer erase()

	archive, packer := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := p.parcel.Pack(packer, progress)
		_ = packer.CloseWithError(err)
		packed <- err
	}()
	err = p.server.call(http.MethodPost, route, archive, &serving)
	_ = archive.Close() // the server may have answered without reading it all
	if packErr := <-packed; packErr != nil && !errors.Is(packErr, io.ErrClosedPipe) {
		return serving, packErr
	}
	return serving, err
}

// showUpload returns a bar that counts the bytes written to it, if a terminal is watching.
func showUpload(size int64) (progress io.Writer, erase func()) {
	if !term.IsTerminal(int(os.Stderr.Fd())) || size == 0 {
		return io.Discard, func() {}
	}
	bar := progressbar.NewOptions64(size,
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetDescription("Uploading"),
		progressbar.OptionShowBytes(true),
		progressbar.OptionShowCount(),
		progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish(),
		progressbar.OptionOnCompletion(func() { fmt.Fprint(os.Stderr, "Loading...") }))
	return bar, func() { fmt.Fprint(os.Stderr, "\r\x1b[K") }
}
