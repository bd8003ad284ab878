// Non-blocking and persistent collectives. To MPI each is a generalized request, so a program can wait for it beside
// any other. libcomm's threads may not call MPI, so it is completed inside the program's own waits and tests.
#pragma once

#include <functional>
#include <list>

#include "call.hpp"

namespace comm::mpi {

// A collective with its arguments.
class Operation {
public:
    template <class... Arguments>
    explicit Operation(bool (*collective)(Call&, Arguments...), Arguments... arguments)
        : make_([collective, ... kept = keep(arguments)](Call& call) { collective(call, kept...); }) {}

    void make(Call& call) const { make_(call); }

private:
    template <class Argument>
    static Argument keep(Argument argument) {
        return argument;
    }
    Datatype keep(Datatype type);

    std::list<TypeCopy> types_;
    std::function<void(Call&)> make_;
};

Request begin_non_blocking(Communicator& communicator, std::shared_ptr<const Operation> operation);
// Collective.
Request make_persistent(const Communicator& communicator, std::shared_ptr<const Operation> operation);

void forget_requests();

// In the place of MPI's functions of these names.
int start(Request* request);
int start_all(int count, Request* requests);
int request_free(Request* request);
int wait(Request* request, Status* status);
int wait_all(int count, Request* requests, Status* statuses);
int wait_any(int count, Request* requests, int* index, Status* status);
int wait_some(int count, Request* requests, int* done, int* indices, Status* statuses);
int test(Request* request, int* done, Status* status);
int test_all(int count, Request* requests, int* done, Status* statuses);
int test_any(int count, Request* requests, int* index, int* done, Status* status);
int test_some(int count, Request* requests, int* done, int* indices, Status* statuses);
int get_status(Request request, int* done, Status* status);
int get_status_all(int count, Request* requests, int* done, Status* statuses);
int get_status_any(int count, Request* requests, int* index, int* done, Status* status);
int get_status_some(int count, Request* requests, int* done, int* indices, Status* statuses);

}  // namespace comm::mpi
