package repository

import "testing"

func TestScratchHoldsALoadsFiles(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	model, err := WriteScratch("m", map[string][]byte{"1/model.onnx": []byte("weights"), "labels": nil})
	mustSucceed(t, err)
	checkListing(t, model.Repository, "m/1/model.onnx = weights", "m/labels = ")
}

func TestScratchRefusesBadNamesAndLeavesNothing(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	for name, want := range map[string]string{
		"../other/1/a":          "leads out",
		"1/../../../escaped":    "leads out",
		temporary + "/absolute": "leads out",
		"":                      "leads out",
		".":                     "also a folder's",
		"1":                     "also a folder's",
		"1//a":                  "given twice",
		"1/a\x00b":              "not one that a file can have",
	} {
		_, err := WriteScratch("m", map[string][]byte{"1/a": nil, name: nil})
		checkError(t, err, want)
		checkListing(t, temporary)
	}
}
