// The C interface of trace-rs. Made by cbindgen; `UPDATE_HEADER=1 cargo test -p trace-rs-capi` makes it again.
//
// - A trace may be shared by threads. A cursor belongs to one thread at a time, and keeps what it needs of its trace.
// - Strings are a pointer and a length, with no NUL. Those of a trace last until it is closed; those of a cursor, and
//   its event, until it moves.
// - A pointer must be valid or NULL. A call that fails says why in trace_rs_error(). No panic reaches the caller.

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A place between two events, in time order.
typedef struct trace_rs_cursor trace_rs_cursor;

// An open trace.dat.
typedef struct trace_rs_trace trace_rs_trace;

// An event. `data` lasts until its cursor moves.
typedef struct trace_rs_event {
  // Nanoseconds, unless the trace's clock counts something else.
  uint64_t time;
  // The events lost on its CPU just before it; -1 if they were not counted.
  int64_t lost;
  // Its payload.
  const uint8_t *data;
  uint32_t size;
  uint32_t cpu;
  // The thread that was running.
  int32_t pid;
  // The id of its type.
  uint16_t type_id;
  // 0 for the top buffer, or else its instance.
  uint16_t buffer;
} trace_rs_event;

// Where an event is. It is plain data, and holds for every cursor over the same file that has the event's CPU.
typedef struct trace_rs_position {
  uint64_t time;
  uint32_t buffer;
  uint32_t cpu;
  uint32_t chunk;
  uint32_t offset;
} trace_rs_position;

// Bytes that are not NUL-terminated: print them with `"%.*s", (int)text.size, text.data`. `data` is never NULL.
typedef struct trace_rs_text {
  const char *data;
  size_t size;
} trace_rs_text;

// A type of event.
typedef struct trace_rs_type {
  struct trace_rs_text system;
  struct trace_rs_text name;
  // The number of its fields, without the common ones.
  uint32_t fields;
} trace_rs_type;

// A field of a type. Look it up once, and read it from each event. It lasts until its trace is closed.
typedef struct trace_rs_field {
  struct trace_rs_text name;
  // The C type of the value, or of one element.
  struct trace_rs_text type_name;
  // Bytes in the value, or in one element.
  uint32_t element_size;
  bool is_signed;
  bool is_array;
  // Whether it is an array of characters.
  bool is_text;
  // For the library's use.
  const void *handle;
} trace_rs_field;

// What a sample has besides its event's time, CPU and thread.
typedef struct trace_rs_sample {
  // perf's name for what was sampled.
  struct trace_rs_text event;
  uint64_t id;
  uint64_t ip;
  uint64_t period;
  // The process.
  uint32_t pid;
  // The id of its stack, for `trace_rs_frames()`.
  uint32_t stack;
} trace_rs_sample;

// One frame of a stack. What is not known is empty or 0.
typedef struct trace_rs_frame {
  struct trace_rs_text function;
  // The program or library.
  struct trace_rs_text module;
  // The source file.
  struct trace_rs_text file;
  uint64_t address;
  // The offset in the module's file.
  uint64_t offset;
  uint32_t line;
  // Whether the function was inlined into that of the next frame.
  bool is_inline;
  bool is_kernel;
} trace_rs_frame;

// A line of PID_SYMBOLS.
typedef struct trace_rs_symbol {
  struct trace_rs_text file;
  struct trace_rs_text name;
  uint64_t vma_start;
  uint64_t vma_near;
} trace_rs_symbol;

// A line of PROCMAPS.
typedef struct trace_rs_mapping {
  struct trace_rs_text path;
  uint64_t start;
  uint64_t end;
} trace_rs_mapping;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's last failed call failed. The text lasts until its next failure.
const char *trace_rs_error(void);

// A cursor before the first event of one CPU or, for a `cpu` of -1, of all.
struct trace_rs_cursor *trace_rs_cursor_new(const struct trace_rs_trace *trace, int32_t cpu);

// Frees a cursor.
void trace_rs_cursor_free(struct trace_rs_cursor *cursor);

// Fills in the next event and gives 1. Gives 0 at the end, and -1 for a part that cannot be read: call again to go on.
int trace_rs_next(struct trace_rs_cursor *cursor, struct trace_rs_event *event);

// The same, backwards.
int trace_rs_previous(struct trace_rs_cursor *cursor, struct trace_rs_event *event);

// Moves to before the first event at or after a time. `UINT64_MAX` is the end.
bool trace_rs_seek(struct trace_rs_cursor *cursor, uint64_t time);

// Fills in the position of the event that the cursor last gave.
bool trace_rs_tell(const struct trace_rs_cursor *cursor, struct trace_rs_position *position);

// Moves to before the event at a position, so that it is the next.
bool trace_rs_seek_to(struct trace_rs_cursor *cursor, const struct trace_rs_position *position);

// What `report` prints after the name of the event that the cursor last gave. It lasts until this is called again.
struct trace_rs_text trace_rs_event_text(struct trace_rs_cursor *cursor);

// The id of the type called `name` or `system:name`, or -1.
int32_t trace_rs_find_type(const struct trace_rs_trace *trace, const char *name);

// Describes the type that has an id, if there is one.
bool trace_rs_get_type(const struct trace_rs_trace *trace, uint16_t type_id, struct trace_rs_type *out);

// Describes one of a type's own fields, by its place.
bool trace_rs_get_field(const struct trace_rs_trace *trace,
                        uint16_t type_id,
                        uint32_t index,
                        struct trace_rs_field *out);

// Describes any of a type's fields, by its name.
bool trace_rs_find_field(const struct trace_rs_trace *trace,
                         uint16_t type_id,
                         const char *name,
                         struct trace_rs_field *out);

// The value of a field that is no array, in this machine's byte order. Cast it if the field is unsigned.
int64_t trace_rs_field_integer(const struct trace_rs_field *field, const struct trace_rs_event *event);

// One element of an array, in the same way; 0 past its end.
int64_t trace_rs_field_element(const struct trace_rs_field *field, const struct trace_rs_event *event, size_t index);

// The characters of a text field up to its NUL, or all bytes of any other.
struct trace_rs_text trace_rs_field_bytes(const struct trace_rs_field *field, const struct trace_rs_event *event);

// Whether the event that the cursor last gave is a sample. If so, it is filled in.
bool trace_rs_get_sample(const struct trace_rs_cursor *cursor, struct trace_rs_sample *out);

// Fills in up to `room` frames of a stack, from the leaf to the root. Gives how many the stack has, which may be more.
size_t trace_rs_frames(const struct trace_rs_trace *trace, uint32_t stack, struct trace_rs_frame *frames, size_t room);

// Finds the symbol of an address in a process's stacks: the one it had at `time`, or its last for `UINT64_MAX`.
bool trace_rs_lookup(const struct trace_rs_trace *trace,
                     uint32_t pid,
                     uint64_t address,
                     uint64_t time,
                     struct trace_rs_symbol *out);

// Finds the mapping that holds an address of a process.
bool trace_rs_find_mapping(const struct trace_rs_trace *trace,
                           uint32_t pid,
                           uint64_t address,
                           struct trace_rs_mapping *out);

// Opens a file, or gives NULL. A damaged one opens if its header does.
struct trace_rs_trace *trace_rs_open(const char *path);

// Closes a trace.
void trace_rs_close(struct trace_rs_trace *trace);

// The number of CPUs of the traced machine.
uint32_t trace_rs_cpus(const struct trace_rs_trace *trace);

// The number of buffers: the top one, which is 0, and the instances.
uint32_t trace_rs_buffers(const struct trace_rs_trace *trace);

// The name of a buffer; empty for the top one.
struct trace_rs_text trace_rs_buffer_name(const struct trace_rs_trace *trace, uint32_t buffer);

// Whether any damage has been met so far. If so, `trace_rs_error()` tells of the first.
bool trace_rs_is_damaged(const struct trace_rs_trace *trace);

// The name that a thread had at a time; empty if the file does not have it.
struct trace_rs_text trace_rs_thread_name(const struct trace_rs_trace *trace, int32_t tid, uint64_t time);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
