package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/repository"
	"neso/internal/spelling"
)

// A wiring says where an ensemble's tensors come from, and which are used.
type wiring struct {
	*Draft
	steps     []step
	producers map[string]*step // nil for the ensemble's inputs
	used      map[string]bool  // by a step, or as an output
}

// checkGraph requires that each tensor has one source and some use, and that none
// depends on itself.
func (d *Draft) checkGraph(steps []step) error {
	w := &wiring{Draft: d, steps: steps, producers: map[string]*step{}, used: map[string]bool{}}
	for _, input := range d.cfg.GetInput() {
		w.producers[input.GetName()] = nil
	}
	for _, output := range d.cfg.GetOutput() {
		w.used[output.GetName()] = true
	}
	for _, s := range steps {
		for _, m := range s.inputs {
			w.used[m.ours] = true
		}
	}
	if len(d.cfg.GetInput()) == 0 || len(d.cfg.GetOutput()) == 0 {
		return d.errorf("ensemble_scheduling", "an ensemble must declare its own input and output; add them, named as the values in its steps' maps")
	}
	for _, check := range []func() error{w.findProducers, w.checkSources, w.checkCycles, w.checkUses} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

func (w *wiring) findProducers() error {
	for i, s := range w.steps {
		for _, m := range s.outputs {
			switch first, taken := w.producers[m.ours]; {
			case !taken:
				w.producers[m.ours] = &w.steps[i]
			case first == nil:
				return w.errorf(m.path+".value", "%v writes tensor %s, which is an input of the ensemble; give it another name", s, infer.Quote(m.ours))
			default:
				return w.errorf(m.path+".value", "%v writes tensor %s, which %v already does; give each its own name", s, infer.Quote(m.ours), first)
			}
		}
	}
	return nil
}

func (w *wiring) checkSources() error {
	for _, s := range w.steps {
		for _, m := range s.inputs {
			if _, ok := w.producers[m.ours]; ok {
				continue
			}
			if _, ok := w.producers[m.theirs]; ok && !w.used[m.theirs] && spelling.Nearest(m.ours, []string{m.theirs}) == "" {
				return w.errBackwards(s, m)
			}
			return w.errNoSource(m.ours, m.path+".value", "value: %q",
				fmt.Sprintf("%v reads tensor %s, which is no input of the ensemble and no step's output", s, infer.Quote(m.ours)))
		}
	}
	for i, output := range w.cfg.GetOutput() {
		name := output.GetName()
		if _, ok := w.producers[name]; !ok {
			return w.errNoSource(name, index("output", i)+".name", "name: %q", fmt.Sprintf("output %s is not written by any step", infer.Quote(name)))
		}
	}
	return nil
}

// errNoSource looks for the slip that left a tensor without a source.
func (w *wiring) errNoSource(name, path, fixFormat, cause string) error {
	for _, s := range w.steps {
		for _, m := range s.outputs {
			if m.theirs == name && !w.used[m.ours] && spelling.Nearest(name, []string{m.ours}) == "" {
				return w.errBackwards(s, m)
			}
		}
	}
	known := slices.Sorted(maps.Keys(w.producers))
	unused := slices.DeleteFunc(slices.Clone(known), func(name string) bool { return w.used[name] })
	for _, candidates := range [][]string{unused, known} {
		if meant := spelling.Nearest(name, candidates); meant != "" {
			return w.fixf(path, fmt.Sprintf(fixFormat, meant), "%s", cause)
		}
	}
	return w.errorf(path, "%s; the tensors are %s", cause, repository.QuoteNames(known))
}

func (w *wiring) checkCycles() error {
	cleared := map[*step]bool{nil: true}
	var path []*step // each needs the next
	var visit func(s *step) error
	visit = func(s *step) error {
		if cleared[s] {
			return nil
		}
		if at := slices.Index(path, s); at >= 0 {
			var names []string
			for _, link := range path[at:] {
				names = append(names, link.String())
			}
			return w.errorf(s.path, "the steps form a cycle: %s needs %v; feed one of them from outside it", strings.Join(names, " needs "), s)
		}
		path = append(path, s)
		for _, m := range s.inputs {
			if err := visit(w.producers[m.ours]); err != nil {
				return err
			}
		}
		path, cleared[s] = path[:len(path)-1], true
		return nil
	}
	for i := range w.steps {
		if err := visit(&w.steps[i]); err != nil {
			return err
		}
	}
	return nil
}

func (w *wiring) checkUses() error {
	for i, input := range w.cfg.GetInput() {
		if !w.used[input.GetName()] {
			return w.errorf(index("input", i)+".name", "input %s is not used; remove it, or make it a value in a step's input_map", infer.Quote(input.GetName()))
		}
	}
	for _, s := range w.steps {
		for _, m := range s.outputs {
			if !w.used[m.ours] {
				return w.errorf(m.path+".value", "tensor %s of %v is unused; remove this output_map entry, feed it to a step, or declare it as an output", infer.Quote(m.ours), s)
			}
		}
	}
	return nil
}
