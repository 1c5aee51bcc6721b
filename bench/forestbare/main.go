// Forestbare times a forest's snapshot with no server, on one thread. It writes the scores of
// the rows, for the caller to check, and prints the seconds that one call took on average.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"neso/internal/backend/forest/flat"
	"neso/internal/tensor"
)

var (
	snapshot = flag.String("snapshot", "", "the forest.flat of a snapshot")
	rowsFile = flag.String("rows", "", "a file of FP32 rows, which the calls go through in turn")
	outFile  = flag.String("scores", "", "where to write their scores")
	batch    = flag.Int("batch", 1, "rows a call")
	reopen   = flag.Bool("reopen", false, "open, map, check and close the snapshot for each call")
	length   = flag.Duration("for", time.Second, "how long to go on")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	content, err := os.ReadFile(*rowsFile)
	if err != nil {
		return err
	}
	return withForest(func(p *flat.Predictor) error {
		rows := tensor.View[float32](content)
		in, out := *batch*p.Features, *batch*p.Outputs()
		batches := len(rows) / in
		scores := make([]float32, batches*out)
		calls := 0
		predict := func(p *flat.Predictor) error {
			i := calls % batches
			return p.Predict(context.Background(), rows[i*in:][:in], scores[i*out:][:out])
		}
		began := time.Now()
		for ; err == nil && (calls < batches || time.Since(began) < *length); calls++ {
			if *reopen {
				err = withForest(predict)
			} else {
				err = predict(p)
			}
		}
		fmt.Println(time.Since(began).Seconds() / float64(calls))
		return errors.Join(err, os.WriteFile(*outFile, tensor.AsBytes(scores), 0o600))
	})
}

// withForest opens the snapshot as the backend does.
func withForest(use func(*flat.Predictor) error) error {
	file, err := os.Open(*snapshot)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	mapping, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	forest, err := flat.Open(mapping)
	if err == nil {
		err = use(forest.NewPredictor())
	}
	return errors.Join(err, unix.Munmap(mapping))
}
