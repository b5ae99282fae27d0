//! Functions from one number to text that print formats call, and that the file does not describe.

use super::kernel::Kernel;
use super::out::Out;
use super::pointer::Naming;

type Decoder = fn(&mut Out, &Kernel, u64);

/// Looks a number up in a list of names. Names count up from 0, or from the last `NUMBER=` before one.
pub(super) fn lookup(names: &'static str, value: u64) -> Option<&'static str> {
    let mut number = 0;
    for entry in names.split_ascii_whitespace() {
        let (start, name) = entry.split_once('=').unwrap_or(("", entry));
        number = start.parse().unwrap_or(number);
        if number == value {
            return Some(name);
        }
        number = number.wrapping_add(1);
    }
    None
}

fn name_or(out: &mut Out, names: &'static str, value: u64, otherwise: &str) {
    out.push(lookup(names, value).unwrap_or(otherwise).as_bytes());
}

const XEN_HYPERCALLS: &str = "set_trap_table mmu_update set_gdt stack_switch set_callbacks fpu_taskswitch \
    sched_op_compat dom0_op set_debugreg get_debugreg update_descriptor 12=memory_op multicall update_va_mapping \
    set_timer_op event_channel_op_compat xen_version console_io physdev_op_compat grant_table_op vm_assist \
    update_va_mapping_otherdomain iret vcpu_op set_segment_base mmuext_op acm_op nmi_op sched_op callback_op \
    xenoprof_op event_channel_op physdev_op hvm_op 48=arch_0 arch_1 arch_2 arch_3 arch_4 arch_5 arch_6 arch_7";

/// Intel's exit reasons, as trace-cmd spells them.
const VMX_EXITS: &str = "EXCEPTION_NMI EXTERNAL_INTERRUPT TRIPLE_FAULT 7=PENDING_INTERRUPT NMI_WINDOW TASK_SWITCH CPUID \
    12=HLT INVD INVLPG RDPMC RDTSC 18=VMCALL VMCLEAR VMLAUNCH VMPTRLD VMPTRST VMREAD VMRESUME VMWRITE VMOFF VMON \
    CR_ACCESS DR_ACCESS IO_INSTRUCTION MSR_READ MSR_WRITE 36=MWAIT_INSTRUCTION 39=MONITOR_INSTRUCTION \
    PAUSE_INSTRUCTION MCE_DURING_VMENTRY 43=TPR_BELOW_THRESHOLD APIC_ACCESS EOI_INDUCED 48=EPT_VIOLATION EPT_MISCONFIG \
    INVEPT 52=PREEMPTION_TIMER 54=WBINVD XSETBV APIC_WRITE 58=INVPCID 62=PML_FULL XSAVES XRSTORS";

/// AMD's exit reasons, each of which trace-cmd starts with `EXIT_`.
const SVM_EXITS: &str = "READ_CR0 3=READ_CR3 READ_CR4 8=READ_CR8 16=WRITE_CR0 19=WRITE_CR3 WRITE_CR4 24=WRITE_CR8 \
    32=READ_DR0 READ_DR1 READ_DR2 READ_DR3 READ_DR4 READ_DR5 READ_DR6 READ_DR7 \
    48=WRITE_DR0 WRITE_DR1 WRITE_DR2 WRITE_DR3 WRITE_DR4 WRITE_DR5 WRITE_DR6 WRITE_DR7 \
    64=EXCP_DE EXCP_DB 67=EXCP_BP EXCP_OF EXCP_BR EXCP_UD EXCP_NM EXCP_DF 74=EXCP_TS EXCP_NP EXCP_SS EXCP_GP EXCP_PF \
    80=EXCP_MF EXCP_AC EXCP_MC EXCP_XF 96=INTR NMI SMI INIT VINTR CR0_SEL_WRITE IDTR_READ GDTR_READ LDTR_READ TR_READ \
    IDTR_WRITE GDTR_WRITE LDTR_WRITE TR_WRITE RDTSC RDPMC PUSHF POPF CPUID RSM IRET SWINT INVD PAUSE HLT INVLPG INVLPGA \
    IOIO MSR TASK_SWITCH FERR_FREEZE SHUTDOWN VMRUN VMMCALL VMLOAD VMSAVE STGI CLGI SKINIT RDTSCP ICEBP WBINVD MONITOR \
    MWAIT MWAIT_COND XSETBV 1024=NPF AVIC_INCOMPLETE_IPI AVIC_UNACCELERATED_ACCESS 4294967295=ERR";

fn exit_reason(out: &mut Out, prefix: &[u8], names: &'static str, value: u64) {
    if let Some(name) = lookup(names, value) {
        out.push(prefix);
        out.push(name.as_bytes());
    } else {
        out.push(b"UNKNOWN (");
        out.decimal(value);
        out.byte(b')');
    }
}

pub(super) fn find(name: &str) -> Option<Decoder> {
    Some(match name {
        "str_yes_no" => |out, _, value| name_or(out, "no", value, "yes"),
        "str_on_off" => |out, _, value| name_or(out, "off", value, "on"),
        "str_true_false" => |out, _, value| name_or(out, "false", value, "true"),
        "str_read_write" => |out, _, value| name_or(out, "write", value, "read"),
        "str_enabled_disabled" => |out, _, value| name_or(out, "disabled", value, "enabled"),
        "str_enable_disable" => |out, _, value| name_or(out, "disable", value, "enable"),
        "str_plural" => |out, _, value| out.first(b"s", usize::from(value != 1)),
        "jbd2_dev_to_name" => |out, _, device| out.join([device >> 20 & 0xfff, device & 0xf_ffff], b":", Out::decimal),
        "xen_hypercall_name" => |out, _, value| {
            if let Some(name) = lookup(XEN_HYPERCALLS, value) {
                ["(", name, ")"].iter().for_each(|part| out.push(part.as_bytes()));
            }
        },
        "mc_event_error_type" => |out, _, value| name_or(out, "Corrected Uncorrected Deferred Fatal", value, "Info"),
        "xhci_ring_type_string" => {
            |out, _, value| name_or(out, "CTRL ISOC BULK INTR STREAM CMD EVENT", value, "UNKNOWN")
        }
        // The numbers of the other operations have changed between kernels.
        "blk_op_str" => |out, _, value| match lookup("READ WRITE FLUSH DISCARD 5=SECURE_ERASE 9=WRITE_ZEROES", value) {
            Some(name) => out.push(name.as_bytes()),
            None => out.address(value),
        },
        "__vmx_exit" => |out, _, value| exit_reason(out, b"", VMX_EXITS, value),
        "__svm_exit" => |out, _, value| exit_reason(out, b"EXIT_", SVM_EXITS, value),
        "__call_site" => |out, kernel, address| {
            let start = out.len();
            out.byte(b'(');
            if Naming::Offset.try_write(out, kernel, address) { out.push(b") ") } else { out.truncate(start) }
        },
        "__callback" => |out, kernel, address| {
            if let Some((name, start)) = kernel.symbol(address) {
                out.push(name);
                out.byte(b'/');
                out.address(address - start);
            } else {
                out.push(b"0x");
                out.hex(address, 8);
            }
        },
        _ => return None,
    })
}
