#include "lib/job/control_message.hpp"

#include <algorithm>
#include <functional>

namespace comm {
namespace {

Error malformed() { return {COMM_ERR_SYSTEM, "a control message is malformed"}; }

template <Plain T>
void put_list(Writer& out, const std::vector<T>& list) {
    out.put_bytes(std::as_bytes(std::span(list)));
}

template <Plain T>
std::vector<T> get_list(Reader& in) {
    const Bytes bytes = in.get_bytes();
    if (bytes.size() % sizeof(T) != 0) throw malformed();
    std::vector<T> list(bytes.size() / sizeof(T));
    copy_bytes(std::as_writable_bytes(std::span(list)), bytes);
    return list;
}

// A bool or an enumeration, as one byte.
template <class T>
T get_choice(Reader& in, T last) {
    const auto value = in.get<uint8_t>();
    if (value > static_cast<uint8_t>(last)) throw malformed();
    return static_cast<T>(value);
}

void put(Writer& out, const Failure& failure) { out.put(static_cast<uint8_t>(failure.status)).put_text(failure.text); }

Content get_failure(Reader& in) {
    Failure failure{get_choice(in, COMM_ERR_UNSUPPORTED), in.get_text()};
    if (failure.status == COMM_OK) throw malformed();
    return failure;
}

void put(Writer& out, const LinkSetup& setup) {
    out.put(setup.lane).put(setup.epoch).put(setup.transport).put(setup.stage).put_bytes(setup.detail);
}

Content get_link_setup(Reader& in) {
    return LinkSetup{get_choice(in, Lane::messages), in.get<uint32_t>(), in.get<uint8_t>(),
                     get_choice(in, LinkSetup::Stage::failed), get_list<std::byte>(in)};
}

void put(Writer& out, const TransportMessage& message) { out.put(message.transport).put_bytes(message.bytes); }

Content get_transport_message(Reader& in) { return TransportMessage{in.get<uint16_t>(), get_list<std::byte>(in)}; }

void put(Writer& out, const StatusQuery& query) { out.put(query.number).put(query.to_confirm); }

Content get_query(Reader& in) { return StatusQuery{in.get<uint64_t>(), in.get<uint64_t>()}; }

void put(Writer& out, const StatusReport& report) {
    out.put(report.latest).put(report.finished).put(report.leaving).put_text(report.activity);
    out.put(report.suspect.has_value());
    if (const auto& suspect = report.suspect) {
        out.put(suspect->rank).put(suspect->waiter).put(suspect->silent).put(suspect->last);
    }
    put_list(out, report.history);
    out.put(report.confirmed);
}

Content get_report(Reader& in) {
    StatusReport report{in.get<Record>(), get_choice(in, true), get_choice(in, true), in.get_text(), {}, {}};
    if (get_choice(in, true)) {
        report.suspect = Suspect{in.get<uint32_t>(), in.get<uint32_t>(), get_choice(in, true), in.get<Record>()};
    }
    report.history = get_list<Record>(in);
    report.confirmed = in.get<uint64_t>();
    return report;
}

void put(Writer& out, const Vote& vote) {
    out.put(vote.state).put(vote.wants_reply).put(vote.completed).put(vote.ballot).put(vote.accepted_in);
    put_list(out, vote.proposal.ranks);
    out.put(vote.proposal.completed);
}

Content get_vote(Reader& in) {
    Vote vote{get_choice(in, Vote::State::left),
              get_choice(in, true),
              in.get<uint64_t>(),
              in.get<uint32_t>(),
              in.get<uint32_t>(),
              {get_list<uint32_t>(in), in.get<uint64_t>()}};
    if (std::ranges::adjacent_find(vote.proposal.ranks, std::greater_equal()) != vote.proposal.ranks.end())
        throw malformed();
    return vote;
}

void put(Writer& out, const Forgotten& forgotten) { out.put(forgotten.ordinary); }

Content get_forgotten(Reader& in) { return Forgotten{get_choice(in, true)}; }

void put(Writer& out, const Probe& probe) {
    out.put(probe.stage).put(probe.certain).put(probe.by_thread).put(probe.origin).put(probe.serial);
    out.put(probe.need.lane).put(probe.need.number).put(probe.need.needs_all).put(probe.need.sending);
    out.put(probe.position);
    for (const Probe::Hop& hop : probe.hops) {
        out.put(hop.wait).put(hop.peer).put(hop.state).put(hop.motion).put(hop.marked).put_text(hop.text);
    }
}

Content get_probe(Reader& in) {
    Probe probe{get_choice(in, Probe::Stage::report),
                get_choice(in, true),
                get_choice(in, true),
                in.get<uint64_t>(),
                in.get<uint64_t>(),
                {get_choice(in, Lane::messages), in.get<uint64_t>(), get_choice(in, true), get_choice(in, true)},
                in.get<uint32_t>()};
    while (!in.rest().empty()) {
        probe.hops.push_back({in.get<uint64_t>(), in.get<uint32_t>(), in.get<uint64_t>(), in.get<uint64_t>(),
                              in.get<int64_t>(), in.get_text()});
    }
    if (probe.position >= probe.hops.size()) throw malformed();
    return probe;
}

void put(Writer& out, const SubsetSignal& signal) {
    out.put(signal.stage).put(signal.sequence).put(signal.subset).put(signal.communicator);
    if (signal.stage == SubsetSignal::Stage::failed) put(out, signal.failure);
}

Content get_subset_signal(Reader& in) {
    SubsetSignal signal{get_choice(in, SubsetSignal::Stage::failed), in.get<uint64_t>(), in.get<uint64_t>(),
                        in.get<uint64_t>()};
    if (signal.stage == SubsetSignal::Stage::failed) signal.failure = std::get<Failure>(get_failure(in));
    return signal;
}

void put(Writer& out, const Survey& survey) { out.put(survey.origin).put(survey.serial); }

Content get_survey(Reader& in) { return Survey{in.get<uint32_t>(), in.get<uint64_t>()}; }

void put(Writer& out, const SurveyAnswer& answer) {
    put(out, answer.survey);
    out.put(answer.member).put_text(answer.json);
}

Content get_survey_answer(Reader& in) {
    return SurveyAnswer{std::get<Survey>(get_survey(in)), in.get<uint32_t>(), in.get_text()};
}

void put(Writer& out, const WaitNotice& notice) { out.put(notice); }

Content get_wait_notice(Reader& in) { return in.get<WaitNotice>(); }

}  // namespace

Message encode(const ControlMessage& message) {
    Writer out;
    out.put(message.communicator).put(message.sender).put(message.init_has_returned);
    out.put(static_cast<uint8_t>(message.content.index()));
    std::visit([&](const auto& content) { put(out, content); }, message.content);
    return out.message();
}

ControlMessage decode(Bytes bytes) {
    constexpr std::array readers{get_failure,           get_link_setup, get_query, get_report,        get_vote,
                                 get_transport_message, get_forgotten,  get_probe, get_subset_signal, get_survey,
                                 get_survey_answer,     get_wait_notice};
    static_assert(readers.size() == std::variant_size_v<Content>);
    Reader in(bytes);
    const auto communicator = in.get<uint64_t>();
    const auto sender = in.get<uint32_t>();
    const bool init_has_returned = get_choice(in, true);
    ControlMessage message{communicator, sender, readers[get_choice(in, readers.size() - 1)](in), init_has_returned};
    if (!in.rest().empty()) throw malformed();
    return message;
}

}  // namespace comm
