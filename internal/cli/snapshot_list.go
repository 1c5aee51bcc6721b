package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"neso/internal/snapshot"
)

// A listed is an entry with the versions that it serves.
type listed struct {
	snapshot.Info
	serves []servedVersion
}

// shortID is enough to find the entry's folder.
func (l listed) shortID() string { return l.ID[:12] }

func (l listed) models() string {
	const most = 3
	var names []string
	for _, v := range l.serves[:min(len(l.serves), most)] {
		names = append(names, v.String())
	}
	if len(l.serves) > most {
		names = append(names, fmt.Sprintf("and %d more", len(l.serves)-most))
	}
	return strings.Join(names, ", ")
}

func builtFor(info snapshot.Info) listed {
	return listed{info, []servedVersion{{info.Model, info.Version}}}
}

// entries returns the repositories' entries if any is named, and otherwise all,
// most recently used first.
func (c *storeCommand) entries() (all []listed, err error) {
	infos, err := c.cache.Store().List()
	if err != nil {
		return nil, err
	}
	var served map[string][]servedVersion
	if c.hasRepository() {
		var unknown error
		if served, unknown, err = c.served(c.Context()); err != nil {
			return nil, err
		}
		if unknown != nil {
			c.Log.Warn("left out models that cannot be read", "error", unknown)
		}
	}
	for _, info := range slices.Backward(infos) {
		if !c.hasRepository() {
			all = append(all, builtFor(info))
		} else if serves := served[info.ID]; serves != nil {
			all = append(all, listed{info, serves})
		}
	}
	return all, nil
}

func (c *storeCommand) list(asJSON bool) error {
	entries, err := c.entries()
	if err != nil {
		return err
	}
	if asJSON {
		return c.printJSON(entries)
	}
	table := tabwriter.NewWriter(c.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tMODEL/VERSION\tSIZE\tLAST USED\tPROBLEM")
	for _, e := range entries {
		problem := "-"
		if e.Problem != nil {
			problem = e.Problem.Error()
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", e.shortID(), e.models(), snapshot.FormatSize(e.Size), e.LastUsed.Format(time.DateTime), problem)
	}
	return table.Flush()
}

func (c *storeCommand) printJSON(entries []listed) error {
	type row struct {
		ID       string          `json:"id"`
		Path     string          `json:"path"`
		Models   []servedVersion `json:"models"`
		Bytes    int64           `json:"bytes"`
		Built    time.Time       `json:"built,omitzero"`
		LastUsed time.Time       `json:"last_used"`
		Problem  string          `json:"problem,omitempty"`
	}
	rows := make([]row, len(entries))
	for i, e := range entries {
		known := slices.DeleteFunc(e.serves, func(v servedVersion) bool { return v.Name == "" })
		rows[i] = row{ID: e.ID, Path: e.Path, Models: known, Bytes: e.Size, Built: e.Built, LastUsed: e.LastUsed.UTC()}
		if e.Problem != nil {
			rows[i].Problem = e.Problem.Error()
		}
	}
	return indentedJSON(c.OutOrStdout()).Encode(rows)
}

func (c *storeCommand) verify() error {
	entries, err := c.entries()
	if err != nil {
		return err
	}
	failures := 0
	for i, e := range entries {
		c.printf("[%d/%d] %s %s, %s, last used %s: ", i+1, len(entries), e.shortID(), e.models(), snapshot.FormatSize(e.Size), e.LastUsed.Format(time.DateTime))
		switch err := c.cache.Store().Verify(c.Context(), e.Info); {
		case c.Context().Err() != nil:
			c.printf("\n")
			return errors.New("interrupted")
		case err == nil:
			c.printf("ok\n")
		case errors.Is(err, snapshot.ErrMiss):
			c.printf("deleted meanwhile\n")
		default:
			failures++
			c.printf("%v\n", err)
		}
	}
	if failures > 0 {
		return fmt.Errorf("%s failed the check; the next load or 'neso snapshot build' replaces a damaged one", counted(failures, "snapshot"))
	}
	c.printf("verified %s\n", counted(len(entries), "snapshot"))
	return nil
}

func (c *storeCommand) prune(all bool) error {
	unwanted := func(snapshot.Info) bool { return all }
	if c.hasRepository() && !all {
		served, unknown, err := c.served(c.Context())
		if err != nil {
			return err
		}
		if unknown != nil {
			return fmt.Errorf("deleted nothing, because it is not clear which snapshots these need:\n%w", unknown)
		}
		unwanted = func(info snapshot.Info) bool { return served[info.ID] == nil }
	}
	store := c.cache.Store()
	pruned, err := store.Prune(c.Context(), unwanted)
	report := func(verb string, infos []snapshot.Info) {
		for _, info := range infos {
			e := builtFor(info)
			c.printf("%s %s, %s: %s\n", e.shortID(), e.models(), snapshot.FormatSize(e.Size), verb)
		}
	}
	report("deleted", pruned.Removed)
	report("kept, because it is in use", pruned.InUse)
	if err == nil {
		c.printf("deleted %s; %s holds %s\n", counted(len(pruned.Removed), "snapshot"), store.Options().Dir, snapshot.FormatSize(pruned.Size))
	}
	return err
}
