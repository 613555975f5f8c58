# Faults, overload and fuzzing. docs/reliability.md has the results.
.PHONY: chaos squeeze trials fuzz test-chaos

chaos: build squeeze ## Check the memory budget, and a million requests through 200 faults (SEED= for another mix)
	go run ./test/chaos -seed=$(or $(SEED),1)

squeeze: build ## Send all that takes much memory to a server with a cap of 256 MB
	go run ./test/chaos -squeeze=1m

trials: build ## Kill a worker and overload a model, also on TRITON=path/to/tritonserver
	go run ./test/chaos -trials
	go run ./test/chaos -trials -- --deadline-admission
	$(if $(TRITON),go run ./test/chaos -trials -server=$(TRITON))

# The program reads /proc.
ifeq ($(shell uname -s),Linux)
test: test-chaos
endif

test-chaos: build bin/nerite-race
	GORACE=halt_on_error=1 go run ./test/chaos -server=bin/nerite-race -requests=20000 -faults=14 -cycles=8 -memory=false -limit=4m
	go run ./test/chaos -squeeze=8s

FUZZTIME ?= 10m

# By default Go shrinks each new input for up to a minute, which would take most of the time.
fuzz: ## Run each fuzz target for FUZZTIME
	@set -e; for file in $$(grep -rl '^func Fuzz' --include='*_test.go' backend internal server); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z]*\).*/\1/p' $$file); do \
			go test -run='^$$' -fuzz="^$$target$$" -fuzztime=$(FUZZTIME) -fuzzminimizetime=1s ./$$(dirname $$file); \
		done; \
	done
