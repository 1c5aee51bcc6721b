package config

import (
	"context"
	"crypto/md5"
	"encoding/hex"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/repository"
)

const (
	agentsField   = "model_repository_agents.agents"
	checksumAgent = "checksum"
)

// A checksum is one parameter of the checksum agent: key: "MD5:FILE" value: "DIGEST".
type checksum struct {
	field      string // its path in the configuration
	file, want string
}

// checksums fails for any other agent, which may have been meant to change the files.
func (d *Draft) checksums() (all []checksum, err error) {
	for i, agent := range d.cfg.GetModelRepositoryAgents().GetAgents() {
		path := index(agentsField, i)
		if agent.GetName() != checksumAgent {
			return nil, infer.Errorf(infer.Unsupported, "%s: %s is not supported with the name %s: the only agent is 'checksum'; remove it to load the files as they are",
				d.locate(path), agentsField, infer.Quote(agent.GetName()))
		}
		for _, key := range slices.Sorted(maps.Keys(agent.GetParameters())) {
			c := checksum{field: index(path+".parameters", key), want: strings.ToLower(agent.GetParameters()[key])}
			algorithm, file, _ := strings.Cut(key, ":")
			if !strings.EqualFold(algorithm, "MD5") || file == "" {
				return nil, d.errorf(c.field, "the checksum agent cannot read the key %s; write MD5, a colon and a file, such as 'MD5:1/model.onnx'", infer.Quote(key))
			}
			if err := checkLocal(file); err != nil {
				return nil, d.errorf(c.field, "the checksum agent's file %w", err)
			}
			if digest, err := hex.DecodeString(c.want); err != nil || len(digest) != md5.Size {
				return nil, d.errorf(c.field, "the checksum of %s is %s; write the 32 hexadecimal digits that md5sum prints", infer.Quote(file), infer.Quote(c.want))
			}
			c.file = file
			all = append(all, c)
		}
	}
	return all, nil
}

// ChecksummedFiles returns the files in the model's folder that a valid configuration has checksums of.
func ChecksummedFiles(cfg *pb.ModelConfig) (files []string) {
	for _, agent := range cfg.GetModelRepositoryAgents().GetAgents() {
		for _, key := range slices.Sorted(maps.Keys(agent.GetParameters())) {
			if _, file, _ := strings.Cut(key, ":"); checkLocal(file) == nil {
				files = append(files, file)
			}
		}
	}
	return files
}

// AddChecksum gives one more file's MD5 to a configuration that has [ChecksummedFiles].
func AddChecksum(cfg *pb.ModelConfig, file, digest string) {
	agents := cfg.GetModelRepositoryAgents().GetAgents()
	first := slices.IndexFunc(agents, func(agent *pb.ModelRepositoryAgents_Agent) bool { return len(agent.GetParameters()) > 0 })
	agents[first].Parameters["MD5:"+file] = digest
}

// VerifyChecksums does the work of the checksum agent, if the configuration has one.
func (d *Draft) VerifyChecksums(ctx context.Context, modelDir string, digests *repository.Digests) error {
	all, err := d.checksums()
	if err != nil {
		return err
	}
	for _, c := range all {
		got, err := digests.MD5(ctx, filepath.Join(modelDir, c.file))
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return d.errorf(c.field, "cannot verify a checksum: %w", err)
		case got != c.want:
			return d.errorf(c.field, "Mismatched MD5 hash for file %s: it is %s, and should be %s; copy the file again, or update the checksum",
				infer.Quote(c.file), got, c.want)
		}
	}
	return nil
}
