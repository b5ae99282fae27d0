// viewer FILE [FROM-NANOSECONDS]: prints events, with the fields of context switches and the frames of samples.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <trace_rs.h>

#define TEXT(text) (int)(text).size, (text).data

static void print_sample(const trace_rs_trace *trace, const trace_rs_sample *sample)
{
    trace_rs_frame frames[128];
    size_t count = trace_rs_frames(trace, sample->stack, frames, 128);
    for (size_t i = 0; i < count && i < 128; i++) {
        trace_rs_symbol symbol;
        trace_rs_mapping mapping;
        printf("\t%.*s%s", TEXT(frames[i].function), frames[i].is_inline ? " (inlined)" : "");
        if (trace_rs_lookup(trace, sample->pid, frames[i].address, UINT64_MAX, &symbol))
            printf(" at %.*s+%" PRIu64, TEXT(symbol.name), symbol.vma_near - symbol.vma_start);
        if (trace_rs_find_mapping(trace, sample->pid, frames[i].address, &mapping))
            printf(" in %.*s", TEXT(mapping.path));
        putchar('\n');
    }
}

int main(int argc, char **argv)
{
    trace_rs_trace *trace = trace_rs_open(argc > 1 ? argv[1] : "trace.dat");
    if (!trace) {
        fprintf(stderr, "%s\n", trace_rs_error());
        return 1;
    }
    trace_rs_field next_comm, next_pid;
    int switch_id = trace_rs_find_type(trace, "sched:sched_switch");
    if (!trace_rs_find_field(trace, switch_id, "next_comm", &next_comm) ||
        !trace_rs_find_field(trace, switch_id, "next_pid", &next_pid))
        switch_id = -1;

    trace_rs_cursor *cursor = trace_rs_cursor_new(trace, -1);
    trace_rs_seek(cursor, argc > 2 ? strtoull(argv[2], NULL, 10) : 0);
    trace_rs_event event;
    for (int status; (status = trace_rs_next(cursor, &event)) != 0;) {
        trace_rs_type type;
        trace_rs_sample sample;
        if (status < 0 || !trace_rs_get_type(trace, event.type_id, &type)) {
            fprintf(stderr, "%s\n", trace_rs_error());
            continue;
        }
        trace_rs_text comm = trace_rs_thread_name(trace, event.pid, event.time), text = trace_rs_event_text(cursor);
        printf("%" PRIu64 " %.*s-%d %.*s: ", event.time, TEXT(comm), event.pid, TEXT(type.name));
        if (event.type_id == switch_id) {
            trace_rs_text next = trace_rs_field_bytes(&next_comm, &event);
            printf("to %.*s:%" PRId64 "\n", TEXT(next), trace_rs_field_integer(&next_pid, &event));
        } else if (trace_rs_get_sample(cursor, &sample)) {
            printf("%.*s\n", TEXT(sample.event));
            print_sample(trace, &sample);
        } else {
            printf("%.*s\n", TEXT(text));
        }
    }
    int damaged = trace_rs_is_damaged(trace);
    trace_rs_cursor_free(cursor);
    trace_rs_close(trace);
    return damaged;
}
