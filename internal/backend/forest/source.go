package forest

import (
	"fmt"
	"path/filepath"
	"slices"

	"neso/internal/backend"
	"neso/internal/backend/forest/convert"
	"neso/internal/backend/kit"
	"neso/internal/config"
	"neso/internal/native/treelite"
	"neso/internal/repository"
)

// XGBoost picks a format by its own version and the file's name, so its types accept all three.
var xgboostFormats = []treelite.Format{treelite.XGBoostJSON, treelite.XGBoostUBJSON, treelite.XGBoostBinary}

// formats are by model_type.
var formats = map[string][]treelite.Format{
	"xgboost": xgboostFormats, "xgboost_json": xgboostFormats, "xgboost_ubj": xgboostFormats,
	"lightgbm": {treelite.LightGBM}, "treelite_checkpoint": {treelite.Checkpoint},
}

// findSource returns the model's settings and the path of its file, of which it reads the first bytes.
func findSource(spec backend.Spec) (s settings, path string, err error) {
	if s, err = readSettings(spec); err != nil {
		return s, "", err
	}
	name := spec.Config.GetDefaultModelFilename()
	path = filepath.Join(spec.VersionDir, name)
	// With no model_type, each version may be of another framework.
	if s.modelType == "" && slices.Contains(config.ForestFiles, name) && kit.IsMissing(path) {
		if i := slices.IndexFunc(config.ForestFiles, func(other string) bool { return !kit.IsMissing(filepath.Join(spec.VersionDir, other)) }); i >= 0 {
			path = filepath.Join(spec.VersionDir, config.ForestFiles[i])
		}
	}
	if err := repository.CheckArtifact(path); err != nil {
		return s, "", err
	}
	format, err := convert.Sniff(path)
	if err != nil {
		return s, "", fmt.Errorf("%s: %w", path, err)
	}
	if s.modelType != "" && !slices.Contains(formats[s.modelType], format) {
		return s, "", fmt.Errorf("%s is %s, but model_type is '%s'; correct or remove that parameter", path, format, s.modelType)
	}
	return s, path, nil
}
