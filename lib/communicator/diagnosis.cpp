// Breaks the communicator for the exception being handled, with the best account of its cause that can be had soon.
#include "lib/communicator/engine.hpp"

namespace comm {

void Engine::diagnose_current_failure() {
    if (control_.broken()) return;
    const CommInfo& info = control_.info();
    const std::string self = info.describe(info.rank);
    try {
        throw;
    } catch (const HeaderMismatch& mismatch) {
        const Record call = recorder_.latest();
        const std::string peer = info.describe(mismatch.peer);
        if (mismatch.theirs.digest == mismatch.ours.digest) {
            return control_.fail(
                Error(COMM_ERR_MISMATCH, "call #{} differs: in {}, {} sends {} bytes to {}, which expects {}",
                      call.number, describe(call.signature), peer, mismatch.theirs.bytes, self, mismatch.ours.bytes));
        }
        control_.fail_unless_explained(
            mismatch.peer,
            Error(COMM_ERR_MISMATCH, "call #{} differs: {} called {}, and {} made another call, then or earlier",
                  call.number, self, describe(call.signature), peer));
    } catch (const SizeMismatch& mismatch) {
        const Call& call = *mismatch.receive;
        control_.fail(Error(COMM_ERR_MISMATCH,
                            "a message with tag {} differs: {} sent {} bytes, but {} called {}, which is {} bytes",
                            call.tag, info.describe(mismatch.sender), mismatch.bytes_sent, self,
                            describe(call.signature), call.output.size()));
    } catch (const CustomReductionFailure& failure) {
        control_.fail(Error(COMM_ERR_ABORTED, "in {}, the reduction's function returned {} on {}",
                            describe(recorder_.latest()), failure.code, self));
    } catch (const LinkFailure& failure) {
        control_.fail_unless_explained(
            failure.peer,
            Error(failure.error.status(), "the {} link from {} to {} failed: {}", control_.transport_to(failure.peer),
                  self, info.describe(failure.peer), failure.error.what()));
    } catch (...) {
        const Error error = current_error();
        control_.fail(Error(error.status(), "{} failed: {}", self, error.what()));
    }
}

}  // namespace comm
