#include "lib/communicator/diagnosis.hpp"

#include "lib/collective/executor.hpp"
#include "lib/p2p/match_queue.hpp"

namespace comm {

void diagnose_current_failure(Control& control, const FlightRecorder& recorder) {
    if (control.broken()) return;
    const CommInfo& info = control.info();
    const std::string self = info.describe(info.rank);
    try {
        throw;
    } catch (const HeaderMismatch& mismatch) {
        const Record call = recorder.latest();
        const std::string peer = info.describe(mismatch.peer);
        if (mismatch.theirs.digest == mismatch.ours.digest) {
            return control.fail(
                Error(COMM_ERR_MISMATCH, "call #{} differs: in {}, {} sends {} bytes to {}, which expects {}",
                      call.number, describe(call.signature), peer, mismatch.theirs.bytes, self, mismatch.ours.bytes));
        }
        control.fail_unless_explained(
            mismatch.peer,
            Error(COMM_ERR_MISMATCH, "call #{} differs: {} called {}, and {} made another call, then or earlier",
                  call.number, self, describe(call.signature), peer));
    } catch (const SizeMismatch& mismatch) {
        const Call& call = *mismatch.receive;
        control.fail(Error(COMM_ERR_MISMATCH,
                           "a message with tag {} differs: {} sent {} bytes, but {} called {}, which is {} bytes",
                           call.tag, info.describe(call.signature.root), mismatch.bytes_sent, self,
                           describe(call.signature), call.output.size()));
    } catch (const LinkFailure& failure) {
        control.fail_unless_explained(
            failure.peer,
            Error(failure.error.status(), "the {} link from {} to {} failed: {}", control.transport_to(failure.peer),
                  self, info.describe(failure.peer), failure.error.what()));
    } catch (...) {
        const Error error = current_error();
        control.fail(Error(error.status(), "{} failed: {}", self, error.what()));
    }
}

}  // namespace comm
