package logging

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"
)

func TestUsersTextStaysTextAndSettingsReachDerivedLoggers(t *testing.T) {
	settings := Defaults
	settings.File = filepath.Join(t.TempDir(), "log")
	root, err := New(settings)
	if err != nil {
		t.Fatal(err)
	}
	_, control := Adopt(root)
	log := root.With(zap.String("model", "a\nb"))
	log.Debug("hidden")
	log.Info("one\n0101 00:00:00.000 ERROR forged \x1b[2J\r")
	if _, err := control.Update(func(s *Settings) error { s.Format, s.Verbose, s.Info = "json", 1, false; return nil }); err != nil {
		t.Fatal(err)
	}
	log.Info("hidden")
	log.Debug("two")

	for log.Sync() != nil {
		t.Log("the disk is slow")
	}
	text, _ := os.ReadFile(settings.File)
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	if len(lines) != 3 || lines[1] != `    0101 00:00:00.000 ERROR forged \x1b[2J\r {"model": "a\nb"}` {
		t.Fatalf("got %q", lines)
	}
	var entry map[string]string
	if err := json.Unmarshal([]byte(lines[2]), &entry); err != nil || entry["msg"] != "two" || entry["model"] != "a\nb" {
		t.Errorf("got %s: %v", lines[2], err)
	}
}
