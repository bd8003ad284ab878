# shellcheck shell=bash disable=SC2154  # tools/dev sets the variables
# The formatters and linters. Each lint_NAME checks those of `files` that are its business.

linters=(clang-format shellcheck ruff mypy clang-tidy clang-tidy-python clang-tidy-torch)
tidy_unit_size=24

use_linters() {
    local environment
    require lint
    environment=$(python_environment "$root/tools/dev.d/linters.txt") || exit
    linter_folder=$environment/bin
}

# Sets `files` to the given files and folders, or else the whole project, as paths from the root.
choose_files() {
    local path paths=()
    for path in "$@"; do
        [ -e "$path" ] || die "no such file: $path"
        paths+=("$(realpath --relative-to "$root" "$path")")
        [[ ${paths[-1]} != ../* ]] || die "$path is outside $root"
    done
    cd "$root" || exit
    files=()
    while IFS= read -r -d '' path; do
        [ ! -f "$path" ] || files+=("$path")
    done < <(list_files "${paths[@]}")
    [ ${#files[@]} -gt 0 ] || die "found no file to check"
}

# Sets `files` to those that differ from where this branch left its upstream, or else main, and the new ones.
choose_changed_files() {
    local base path
    if [ ! -e .git ]; then
        choose_files
        return
    fi
    base=$(git merge-base HEAD '@{upstream}' 2>/dev/null || git merge-base HEAD main 2>/dev/null || echo HEAD)
    files=()
    while IFS= read -r -d '' path; do
        [ ! -f "$path" ] || files+=("$path")
    done < <(git diff -z --name-only "$base" -- && git ls-files -z --others --exclude-standard)
}

list_files() {
    if [ -e .git ]; then
        git --literal-pathspecs ls-files -z --cached --others --exclude-standard -- "$@"
    else
        find "${@:-.}" \( -path './build*' -o -path ./subprojects \) -prune -o -type f -print0 | sed -z 's|^\./||'
    fi
}

# These filters pass on file names that end in a null, for `run_linter`.
named() {
    local file
    for file in "${files[@]}"; do
        [[ ! $file =~ $1 ]] || printf '%s\0' "$file"
    done
}
run_by() { grep --null --files-with-matches --binary-files=without-match -zP "\A#!.*\b($1)\b" -- "${files[@]}" || true; }
c_files() { named '\.(c|h|cpp|hpp|cu|cuh)$'; }
shell_files() { { named '\.sh$' && run_by 'bash|sh'; } | sort -zu; }
python_files() { { named '\.pyi?$' && run_by 'python3?'; } | sort -zu; }

run_linter() { xargs --null --no-run-if-empty "$linter_folder/$1" "${@:2}"; }

lint_clang-format() { c_files | run_linter clang-format --dry-run --Werror; }

lint_shellcheck() { shell_files | run_linter shellcheck; }

lint_ruff() { python_files | run_linter ruff check --quiet && python_files | run_linter ruff format --quiet --diff; }

lint_mypy() {
    python_files | sed -z '/^tests\//d' | run_linter mypy --scripts-are-modules --no-error-summary
}

lint_clang-tidy() {
    local sources
    mapfile -d '' sources < <(named '\.[ch]pp$' | sed -zE '/^adapters\/(python|torch)\//d')
    [ ${#sources[@]} -gt 0 ] || return 0
    require build test-build
    configure build-dev/lint -Dtests=true -Dunity=off || return
    python3 tools/dev.d/tidy.py "$linter_folder/clang-tidy" build-dev/lint "$jobs" "$tidy_unit_size" "${sources[@]}"
}

# Sources that are checked together must draw the findings that they would alone.
test_tidy_units() { CLANG_TIDY=$linter_folder/clang-tidy quietly python3 tests/tools/tidy_test.py; }

# tidy_extension FOLDER: each extension of Python is one translation unit, which includes its sources.
tidy_extension() (
    [ -n "$(named "^adapters/$1/.*\.[ch]pp$" | tr -d '\0')" ] || return 0
    use_torch
    configure build-dev/lint-torch -Dtorch=true -Dtools=false -D{rdma,cuda,mpi}=disabled || return
    quietly "$linter_folder/clang-tidy" --quiet -p build-dev/lint-torch --extra-arg=-w --header-filter="adapters/$1/" \
        --checks=-bugprone-suspicious-include "build-dev/lint-torch/adapters/$1"/_*.p/*unity*.cpp
)

lint_clang-tidy-python() { tidy_extension python; }

lint_clang-tidy-torch() { tidy_extension torch; }

command_lint() {
    local linter failed=()
    choose_files "$@"
    use_linters
    for linter in "${linters[@]}"; do "lint_$linter" || failed+=("$linter"); done
    [ ${#failed[@]} -eq 0 ] || {
        say "Failed: ${failed[*]}. \`tools/dev format\` mends the layout."
        return 1
    }
}

command_format() {
    choose_files "$@"
    use_linters
    c_files | run_linter clang-format -i
    python_files | run_linter ruff check --quiet --select I --fix
    python_files | run_linter ruff format --quiet
}
