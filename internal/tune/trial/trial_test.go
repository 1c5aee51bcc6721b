package trial

import (
	"os"
	"os/exec"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/prometheus/procfs"
)

func TestLogFollowsTheStagesOfALoad(t *testing.T) {
	log := newServerLog()
	write := func(text string) {
		for piece := range slices.Chunk([]byte(text), 7) {
			_, _ = log.Write(piece)
		}
	}
	write("a library's chatter\n" + `{"msg":"began on unpacked weights","model":"a","version":1}` + "\n")
	if log.settled([]string{"b", "a"}) || !log.settled([]string{"b"}) {
		t.Error("only a should be unsettled")
	}
	write(`{"msg":"switched to packed weights","model":"a"}` + "\nSIGSEGV: segmentation violation\nPC=0x0\n")
	if !log.settled([]string{"a"}) {
		t.Error("a should have settled")
	}
	if _, stray := log.lastWords(); stray != "SIGSEGV: segmentation violation" {
		t.Errorf("its last words are %q", stray)
	}
}

func TestPowerCountsEachPackageOnceAndSurvivesAWrap(t *testing.T) {
	root, cards := fstest.MapFS{}, 1000.0
	set := func(file, text string) {
		root["sys/class/powercap/intel-rapl:"+file] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	if source := NewPowerMeter(root, func() (float64, bool) { return 0, false }).Source(); source != "" {
		t.Errorf("with no counters the source is %q", source)
	}
	for zone, name := range map[string]string{"0": "package-0", "0:0": "core", "1": "package-1", "2": "psys"} {
		set(zone+"/name", name)
		set(zone+"/energy_uj", "90000000")
		set(zone+"/max_energy_range_uj", "100000000")
	}
	meter := NewPowerMeter(root, func() (float64, bool) { return cards, true })
	before := meter.read()
	for zone, microjoules := range map[string]string{"0": "95000000", "0:0": "93000000", "1": "10000000", "2": "99000000"} {
		set(zone+"/energy_uj", microjoules)
	}
	cards += 300
	if got := meter.joulesSince(before); got != 5+20+300 || meter.Source() != "NVML and RAPL" {
		t.Errorf("got %v J from %q, want 325 from both", got, meter.Source())
	}
}

func TestTreeReachesGrandchildren(t *testing.T) {
	shell := exec.CommandContext(t.Context(), "sh", "-c", "cat; true")
	in, _ := shell.StdinPipe()
	out, _ := shell.StdoutPipe()
	if err := shell.Start(); err != nil {
		t.Fatal(err)
	}
	defer shell.Wait() //nolint:errcheck // it ends with its input
	defer in.Close()
	_, _ = in.Write([]byte{0})
	if _, err := out.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	tree, _ := processTree(os.Getpid())
	if len(tree) != 3 || !slices.ContainsFunc(tree, func(p procfs.Proc) bool { return p.PID == shell.Process.Pid }) {
		t.Fatalf("got %v, want this process, the shell and cat", tree)
	}
	if proportionalSize(tree[2:]) == 0 {
		t.Error("cat has no memory")
	}
}
