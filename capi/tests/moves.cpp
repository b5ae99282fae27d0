// Turning, saved positions, arrays and misuse, from C++.
#include <cassert>
#include <cstring>
#include <trace_rs.h>
#include <vector>

int main(int, char **argv)
{
    trace_rs_event event;
    assert(!trace_rs_open(nullptr) && trace_rs_next(nullptr, &event) == -1 && strstr(trace_rs_error(), "NULL"));
    trace_rs_trace *trace = trace_rs_open(argv[1]);
    trace_rs_cursor *cursor = trace_rs_cursor_new(trace, -1);
    assert(trace_rs_cpus(trace) == 4 && trace_rs_buffers(trace) == 1 && trace_rs_buffer_name(trace, 9).size == 0);
    assert(trace_rs_event_text(cursor).size == 0 && trace_rs_frames(trace, 12345, nullptr, 0) == 0);

    trace_rs_field caller, size;
    int stack = trace_rs_find_type(trace, "kernel_stack");
    assert(trace_rs_get_field(trace, stack, 0, &size) && trace_rs_get_field(trace, stack, 1, &caller));
    assert(caller.is_array && !trace_rs_get_field(trace, stack, 2, &caller));
    std::vector<trace_rs_position> positions;
    while (trace_rs_next(cursor, &event) > 0) {
        assert(trace_rs_tell(cursor, &positions.emplace_back()));
        if (event.type_id == stack)
            assert(trace_rs_field_element(&caller, &event, trace_rs_field_integer(&size, &event) - 1) < 0);
    }
    assert(positions.size() == 894);

    // A cursor outlives the handle of its trace.
    trace_rs_close(trace);
    for (size_t i = positions.size(); i-- > 0;)
        assert(trace_rs_previous(cursor, &event) == 1 && event.time == positions[i].time);
    assert(trace_rs_previous(cursor, &event) == 0 && trace_rs_seek_to(cursor, &positions[500]));
    assert(trace_rs_next(cursor, &event) == 1 && event.time == positions[500].time && event.cpu == positions[500].cpu);
    positions[0].chunk = 1 << 30;
    assert(!trace_rs_seek_to(cursor, &positions[0]));
    trace_rs_cursor_free(cursor);
}
