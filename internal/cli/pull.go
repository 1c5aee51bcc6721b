package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"neso/internal/hub"
	"neso/internal/infer"
)

// pullCommand uses plain flags, as the model commands do: a NESO_NAME that was set for
// another purpose must not decide which model gets a version.
func pullCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pull hf://OWNER/REPO[@REVISION][/FILE]",
		Short: "Add a model from the Hugging Face hub to a repository",
		Long: `Add a language model or an ONNX model from the Hugging Face hub to a repository, as the
next version. FILE may also be a folder, or a quantisation such as Q8_0. An interrupted
pull resumes. HF_TOKEN, HF_ENDPOINT and HTTPS_PROXY apply.`,
		Example: `  neso pull hf://HuggingFaceTB/SmolLM2-135M-Instruct --name=chat --model-repository models
  neso pull hf://Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx --model-repository models`,
		ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("expected one hf://OWNER/REPO; see '%s --help'", cmd.CommandPath())
			}
			return nil
		},
	}
	name := cmd.Flags().String("name", "", "the model's `NAME` (default: REPO)")
	cmd.Flags().String("model-repository", "", "the folder of models, a `DIR` that is made if need be (default $NESO_MODEL_REPOSITORY)")
	_ = cmd.MarkFlagDirname("model-repository") // fails only for a missing flag
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		source, err := hub.ParseSource(args[0])
		if err != nil {
			return err
		}
		if !cmd.Flags().Changed("name") {
			*name = path.Base(source.Repository)
		}
		root, err := pullRepository(cmd)
		if err != nil {
			return err
		}
		client, err := hub.NewClient(os.Getenv)
		if err != nil {
			return err
		}
		result, err := client.Pull(cmd.Context(), source, root, *name, cmd.ErrOrStderr())
		switch {
		case err != nil:
			return printableError(err)
		case *asJSON:
			return json.NewEncoder(cmd.OutOrStdout()).Encode(result)
		}
		line := "Added %s version %d in %s"
		if !result.Added {
			line = "Nothing to add: %s version %d in %s has these files"
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), infer.Printable(fmt.Sprintf(line, result.Name, result.Version, result.Path)))
		return err
	}
	return cmd
}

func pullRepository(cmd *cobra.Command) (string, error) {
	given := cmd.Flag("model-repository")
	root := given.Value.String()
	if !given.Changed {
		if root = os.Getenv(variable(given.Name)); strings.Contains(root, listSeparator) {
			return "", fmt.Errorf("%s names several repositories; choose one with --model-repository DIR", variable(given.Name))
		}
	}
	if root == "" {
		return "", errors.New("say where the model goes: --model-repository DIR")
	}
	return root, nil
}
