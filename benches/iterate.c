// `iterate FILE` or `text FILE`: goes through all events in order, with trace-rs or, under -DPEER, with libtracecmd.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static uint64_t sum;
static int with_text;

#ifdef PEER
#include <trace-cmd.h>

static int add(struct tracecmd_input *input, struct tep_record *record, int cpu, void *text)
{
    if (with_text) {
        trace_seq_reset(text);
        tep_print_event(tracecmd_get_tep(input), text, record, "%s", TEP_PRINT_INFO);
    }
    sum += record->ts + cpu + (with_text ? ((struct trace_seq *)text)->len : (unsigned)record->size);
    return 0;
}

static int iterate(const char *path)
{
    struct trace_seq text;
    trace_seq_init(&text);
    struct tracecmd_input *input = tracecmd_open(path, with_text ? 0 : TRACECMD_FL_LOAD_NO_PLUGINS);
    return !input || tracecmd_iterate_events(input, NULL, 0, add, &text) < 0;
}
#else
#include <trace_rs.h>

static int iterate(const char *path)
{
    trace_rs_cursor *cursor = trace_rs_cursor_new(trace_rs_open(path), -1);
    trace_rs_event event;
    int status;
    while ((status = trace_rs_next(cursor, &event)) > 0)
        sum += event.time + event.cpu + (with_text ? trace_rs_event_text(cursor).size : event.size);
    return status < 0;
}
#endif

int main(int argc, char **argv)
{
    with_text = argc > 1 && strcmp(argv[1], "text") == 0;
    int failed = argc < 3 || iterate(argv[2]);
    printf("%" PRIu64 "\n", sum);
    return failed;
}
