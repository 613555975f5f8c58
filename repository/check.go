package repository

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/protobuf/proto"

	"github.com/nerite-server/nerite/backend"
	"github.com/nerite-server/nerite/internal/diagnostic"
	"github.com/nerite-server/nerite/internal/gpu"
	"github.com/nerite-server/nerite/proto/inference"
	"github.com/nerite-server/nerite/repository/internal/config"
	"github.com/nerite-server/nerite/repository/internal/folder"
)

// A Finding is what Check has to say of one model.
type Finding struct {
	Name, Path string
	// Problems are in the order of their lines.
	Problems []diagnostic.Problem
	// Config is the completed one of the highest version, or nil if it is not known.
	Config *inference.ModelConfig

	versions map[int64]*inference.ModelConfig
}

// Worst returns the severity of the gravest problem, or "" if there is none.
func (f *Finding) Worst() diagnostic.Severity {
	for _, severity := range []diagnostic.Severity{diagnostic.Invalid, diagnostic.Unsupported, diagnostic.Warning} {
		if slices.ContainsFunc(f.Problems, func(p diagnostic.Problem) bool { return p.Severity == severity }) {
			return severity
		}
	}
	return ""
}

// Unfinished is implemented by a backend.Model that was opened without the code that may complete
// its config. Check then leaves alone whatever that code could supply.
type Unfinished interface {
	Unfinished() bool
}

// Check judges a repository, a model's folder or a lone config file. It opens models with the
// options' backends, and initializes none.
func Check(ctx context.Context, options Options, path string) ([]*Finding, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	c := &checker{Repository: &Repository{options: options, log: zap.NewNop()}, done: map[string]*Finding{}}
	if !info.IsDir() {
		return []*Finding{c.file(ctx, path)}, nil
	}
	if IsModel(path) {
		c.root = Folder(filepath.Dir(path))
		return []*Finding{c.folder(ctx, path)}, nil
	}
	c.root = Folder(path)
	return c.all(ctx)
}

// IsModel tells the folder of one model from a repository.
func IsModel(dir string) bool { return folder.IsModel(dir) }

type checker struct {
	*Repository
	// root holds the steps of ensembles. It is empty for a lone file, whose steps are taken to fit.
	root Folder
	// done holds nil for a folder that is being checked.
	done map[string]*Finding
}

func (c *checker) all(ctx context.Context) (findings []*Finding, err error) {
	dirs, err := folder.Models(string(c.root))
	named := map[string]string{}
	for _, dir := range dirs {
		finding := c.folder(ctx, dir)
		if other := named[finding.Name]; other != "" {
			finding.Problems = append(finding.Problems, diagnostic.Problem{Severity: diagnostic.Invalid, File: dir,
				Message: fmt.Sprintf("is named %q, as is the model in %s; rename one", finding.Name, other)})
		}
		named[finding.Name], findings = dir, append(findings, finding)
	}
	if err == nil && len(findings) == 0 {
		err = fmt.Errorf("%s holds no model; expected folders such as NAME/1/model.onnx or NAME/%s", c.root, folder.ConfigFile)
	}
	return findings, err
}

// file judges a config without its folder. A backend is shown no files, so only what it says of
// the config's fields counts.
func (c *checker) file(ctx context.Context, path string) *Finding {
	p := folder.ReadConfig(path, c.options.Backends)
	if p.Backend != nil && !p.File.Garbled {
		_, problems := c.version(ctx, p, 1)
		p.Problems = append(p.Problems, slices.DeleteFunc(problems, func(problem diagnostic.Problem) bool {
			return problem.File == "" || strings.HasSuffix(problem.Field, ".label_filename")
		})...)
	}
	return newFinding(p, path)
}

func (c *checker) folder(ctx context.Context, dir string) *Finding {
	if finding, ok := c.done[dir]; ok {
		return finding
	}
	c.done[dir] = nil
	p := folder.Read(folder.ModelName(dir), dir, "", c.options.rules())
	configs := map[int64]*inference.ModelConfig{}
	if p.Backend != nil && !p.File.Garbled {
		if p.Dirs[1] == dir && !p.IsMLServer() {
			p.Report(diagnostic.Warning, "", "has no version folder, so Triton would refuse it; add an empty 1/ to suit both")
		}
		for _, version := range p.Versions {
			completed, problems := c.version(ctx, p, version)
			configs[version], configs[backend.Latest] = completed, completed
			p.Problems = append(p.Problems, problems...)
		}
	}
	finding := newFinding(p, dir)
	if diagnostic.Refusal(finding.Problems) == nil {
		finding.Config, finding.versions = configs[backend.Latest], configs
	}
	c.done[dir] = finding
	return finding
}

func newFinding(p *folder.Contents, path string) *Finding {
	f := &Finding{Name: p.Name, Path: path}
	for _, problem := range p.Problems {
		if problem.File = cmp.Or(problem.File, path); !slices.Contains(f.Problems, problem) {
			f.Problems = append(f.Problems, problem)
		}
	}
	slices.SortStableFunc(f.Problems, func(a, b diagnostic.Problem) int { return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line) })
	return f
}

// version takes one version as far as a load does before it starts instances. It returns the
// config if that is complete.
func (c *checker) version(ctx context.Context, p *folder.Contents, version int64) (*inference.ModelConfig, []diagnostic.Problem) {
	host := &checkHost{checker: c, ctx: ctx, plan: p}
	log, logged := observer.New(zap.WarnLevel)
	m, hosted := c.newModel(p, version), *p
	m.files, m.log, hosted.Backend = &files{Contents: p}, zap.New(log), hostedBackend{p.Backend, host}
	problems := m.prepare(ctx, &hosted)
	problems = append(problems, host.problems...)
	for _, entry := range logged.All() {
		warning := p.File.Warning(entry.Message)
		warning.Package, _ = entry.ContextMap()["package"].(string)
		problems = append(problems, warning)
	}
	if m.opened == nil {
		return nil, append(problems, c.placeUnopened(p)...)
	}
	defer m.opened.Close()
	unfinished, ok := m.opened.(Unfinished)
	complete := c.root != "" && (!ok || !unfinished.Unfinished()) || p.Config.GetEnsembleScheduling() != nil
	if !complete {
		strict := p.File.Validate(m.Config, false) // The plan has those that stand in any case.
		problems = slices.DeleteFunc(problems, func(each diagnostic.Problem) bool { return slices.Contains(strict, each) })
	}
	if diagnostic.Refusal(slices.Concat(p.Problems, problems)) != nil {
		return nil, append(problems, c.placeUnopened(p)...)
	}
	if problems = append(problems, m.place(p)...); !complete {
		return nil, problems
	}
	return m.Config, append(problems, m.checkSamples(p)...)
}

// placeUnopened says what becomes of GPU instances where there is no backend to ask.
func (c *checker) placeUnopened(p *folder.Contents) []diagnostic.Problem {
	groups := proto.CloneOf(p.Config)
	for _, group := range groups.InstanceGroup {
		group.Count = 1 // It may be absurd.
	}
	_, problems := p.File.Place(groups, config.Hardware{GPUs: gpu.Count})
	return problems
}

// checkSamples reads the files of warm-up samples and initial states.
func (m *Model) checkSamples(p *folder.Contents) []diagnostic.Problem {
	_, err := m.initialState()
	problems := p.File.Explain(err)
	for i, sample := range m.Config.GetModelWarmup() {
		if _, err := m.warmupInputs(sample); err != nil {
			problems = append(problems, p.File.Problem(diagnostic.Invalid, fmt.Sprintf("model_warmup[%d]", i), "%v", err))
		}
	}
	return problems
}
