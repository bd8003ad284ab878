// The replacement for each function that functions.inc names.
#include <cctype>
#include <map>

#include "forms.hpp"
#include "lifetime.hpp"
#include "meeting.hpp"
#include "memory.hpp"

namespace comm::mpi {
namespace {

// A function that is only counted. Its arguments are so many words, as in the preload.
template <int id, class... Words>
struct Counted {
    static inline Function function;  // NOLINT(*-non-const-global-variables): it counts

    static int call(Words... words) {
        function.count_passed_on();
        return reinterpret_cast<int (*)(Words...)>(function.beneath<false>())(words...);
    }
};

class Replacements {
public:
    Replacements() {
        add("Init", init);
        add("Init_thread", init_thread);
        add("Alloc_mem", alloc_mem);
        add("Free_mem", free_mem);
        add("Comm_idup", comm_idup);
        add("Comm_idup_with_info", comm_idup_with_info);

        add_blocking<barrier>("Barrier");
        add_blocking<gather>("Gather");
        add_blocking<gatherv>("Gatherv");
        add_blocking<scatter>("Scatter");
        add_blocking<scatterv>("Scatterv");
        add_blocking<allgatherv>("Allgatherv");
        add_blocking<alltoallv<Datatype>>("Alltoallv");
        add_blocking<alltoallv<const Datatype*>>("Alltoallw");
        add_blocking<reduce_scatter>("Reduce_scatter");
        add_blocking<scan>("Scan");
        add_blocking<exscan>("Exscan");

        add_all_forms<bcast>("Bcast");
        add_all_forms<allgather>("Allgather");
        add_all_forms<alltoall>("Alltoall");
        add_all_forms<reduce>("Reduce");
        add_all_forms<allreduce>("Allreduce");
        add_all_forms<reduce_scatter_block>("Reduce_scatter_block");

        add("Start", start);
        add("Startall", start_all);
        add("Request_free", request_free);
        add("Wait", wait);
        add("Waitall", wait_all);
        add("Waitany", wait_any);
        add("Waitsome", wait_some);
        add("Test", test);
        add("Testall", test_all);
        add("Testany", test_any);
        add("Testsome", test_some);
        add("Request_get_status", get_status);
        add("Request_get_status_all", get_status_all);
        add("Request_get_status_any", get_status_any);
        add("Request_get_status_some", get_status_some);

#define FUNCTION(name, arguments)
#define WITH_LARGE_COUNTS(name, arguments)
#define PERSISTENT(name, arguments)
#define COUNTED(name, arguments) add_counted<__LINE__>(#name, std::make_index_sequence<arguments>());
#include "functions.inc"
    }

    [[nodiscard]] void* of(const char* name) const { return by_name_.at(name); }

private:
    template <class Signature>
    void add(const std::string& name, Signature* function) {
        by_name_[name] = reinterpret_cast<void*>(function);
    }

    template <class Plain, class Large>
    void add(const std::string& name, Function& function, Plain* plain, Large* large) {
        function.bind(name);
        add(name, plain);
        add(name + "_c", large);
    }

    template <auto collective>
    void add_blocking(const std::string& name) {
        using Its = Forms<collective>;
        add(name, Its::blocking_function, Its::template blocking<false>, Its::template blocking<true>);
    }

    template <auto collective>
    void add_all_forms(const std::string& name) {
        using Its = Forms<collective>;
        std::string immediate = "I" + name;
        immediate[1] = static_cast<char>(std::tolower(immediate[1]));
        add_blocking<collective>(name);
        add(immediate, Its::non_blocking_function, Its::template non_blocking<false>, Its::template non_blocking<true>);
        add(name + "_init", Its::persistent_function, Its::template persistent<false>, Its::template persistent<true>);
    }

    template <int id, size_t... places>
    void add_counted(const std::string& name, std::index_sequence<places...> /*arguments*/) {
        using It = Counted<id, decltype(places)...>;
        It::function.bind(name);
        add(name, It::call);
    }

    std::map<std::string, void*> by_name_;
};

}  // namespace
}  // namespace comm::mpi

void* comm_mpi_replacement(const char* name) {
    static const comm::mpi::Immortal<comm::mpi::Replacements> replacements;
    return replacements->of(name);
}
