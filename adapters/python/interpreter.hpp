// The GIL. It guards all of the extension's own state, and is released for every call that may block, since the
// library's threads take it to run callbacks and reductions.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace comm_python {

class WithoutGil {
public:
    WithoutGil() : state_(PyEval_SaveThread()) {}
    WithoutGil(const WithoutGil&) = delete;
    WithoutGil& operator=(const WithoutGil&) = delete;

    ~WithoutGil() {
        try {
            PyEval_RestoreThread(state_);
        } catch (...) {
            // Before 3.14, an interpreter that is ending unwinds a daemon thread here, which would abort the process.
            for (;;) pause();
        }
    }

private:
    PyThreadState* state_;
};

template <class Function>
auto without_gil(Function function) {
    const WithoutGil others_run;
    return function();
}

// Runs Python's signal handlers if this is the main thread, and throws what they raise.
inline void handle_signals() {
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

}  // namespace comm_python
