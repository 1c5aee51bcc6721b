package config

import "slices"

const forestBackend = "fil"

// forestFiles gives the FIL backend's file for each value of model_type.
var forestFiles = map[string]string{
	"":                    "xgboost.model",
	"xgboost":             "xgboost.model",
	"xgboost_json":        "xgboost.json",
	"xgboost_ubj":         "xgboost.ubj",
	"lightgbm":            "model.txt",
	"treelite_checkpoint": "checkpoint.tl",
}

// ForestFiles are the FIL backend's file names, in the order in which they are looked for.
var ForestFiles = []string{"xgboost.json", "xgboost.ubj", "xgboost.model", "model.txt", "checkpoint.tl"}

// recognizeForest comes after every other way to tell a backend, as these files often lie
// beside a model that is meant to be served by one of those.
func (d *Draft) recognizeForest(versions []int64) bool {
	candidates := ForestFiles
	if modelType := d.cfg.GetParameters()["model_type"].GetStringValue(); modelType != "" {
		candidates = []string{forestFiles[modelType]}
	}
	for _, version := range slices.Backward(versions) {
		names := d.filesOf(version)
		if i := slices.IndexFunc(candidates, func(file string) bool { return slices.Contains(names, file) }); i >= 0 {
			d.cfg.Backend, d.cfg.DefaultModelFilename = forestBackend, candidates[i]
			return true
		}
	}
	return false
}
