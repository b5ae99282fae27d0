/* Loads a BPF program called "spin" and runs it in the kernel. Needs root. */
#include "burn.h"
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STEPS = 3000 };

int main(int argc, char **argv)
{
    static struct bpf_insn code[STEPS] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1}};
    static char packet[64];
    for (int i = 1; i < STEPS - 1; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 3};
    code[STEPS - 1].code = BPF_JMP | BPF_EXIT;
    static union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = STEPS, .prog_name = "spin"};
    load.insns = (unsigned long)code;
    load.license = (unsigned long)"MIT";
    static union bpf_attr run = {.test = {.data_size_in = sizeof packet, .repeat = 1000}};
    run.test.data_in = (unsigned long)packet;
    run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    for (double end = CPU() + duration(argc, argv); CPU() < end;) {
        union bpf_attr copy = run;
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &copy, sizeof copy))
            return 1;
    }
    return 0;
}
