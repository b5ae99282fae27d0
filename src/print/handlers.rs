//! The events that trace-cmd's plugins print in their own way, each rewritten here as a print format.

use std::fmt::Write;

use super::helpers;
use crate::expr::{IntType, Text, Value};
use crate::schema::EventFormat;

/// A replacement for an event's print format.
pub(super) struct Handler {
    pub source: String,
    /// Whether the event's own format is printed after it.
    pub is_prefix: bool,
}

/// Builds the source of a print format from the fields that an event has.
struct Source<'a> {
    event: &'a EventFormat,
    format: String,
    arguments: String,
}

impl Source<'_> {
    fn has(&self, name: &str) -> bool {
        self.event.fields.iter().any(|field| field.name == name)
    }

    /// Adds a piece of format and its arguments, in which `$name` is a field.
    fn add(&mut self, format: &str, arguments: &str) -> &mut Self {
        self.format.push_str(format);
        if !arguments.is_empty() {
            self.arguments.extend([", ", &arguments.replace('$', "REC->")]);
        }
        self
    }

    /// Adds a piece of format for one field, if the event has it.
    fn optional(&mut self, format: &str, field: &str) -> &mut Self {
        if self.has(field) { self.add(format, &format!("${field}")) } else { self }
    }

    fn exit_reason(&mut self, field: &str) -> &mut Self {
        let isa = if self.has("isa") { "$isa" } else { "1" };
        self.add(
            "reason %s",
            &format!(r#"{isa} == 1 ? __vmx_exit(${field}) : {isa} == 2 ? __svm_exit(${field}) : "UNKNOWN-ISA""#),
        )
    }

    fn guest_address(&mut self, format: &str, field: &str) -> &mut Self {
        self.add(format, &format!("${field}")).add("%s", &format!("__guest_symbol($common_pid, ${field})"))
    }
}

/// The handler of an event, if it has one. `arguments` are those of its own format. A handler that needs a field which
/// the event lacks does not compile, and the event's own format is used.
pub(super) fn find(event: &EventFormat, arguments: &[Value]) -> Option<Handler> {
    let mut source = Source { event, format: String::new(), arguments: String::new() };
    let timer = if source.has("timer") { "$timer" } else { "$hrtimer" };
    match (&event.system[..], &event.name[..]) {
        ("sched", "sched_switch") => {
            source.optional("%s:", "prev_comm").add("%d ", "$prev_pid").optional("[%d] ", "prev_prio");
            source.add("%s ==> ", &task_state(arguments));
            source.optional("%s:", "next_comm").add("%d", "$next_pid").optional(" [%d]", "next_prio")
        }
        ("sched", "sched_wakeup" | "sched_wakeup_new") => {
            source.optional("%s:", "comm").add("%d", "$pid").optional(" [%d]", "prio");
            source.optional(" success=%d", "success").optional(" CPU:%03u", "target_cpu")
        }
        ("timer", "hrtimer_expire_entry") => {
            source.add("hrtimer=0x%llx", timer).add(" now=%llu", "$now");
            if source.has("function") { source.add(" function=%s", "__callback($function)") } else { &mut source }
        }
        ("timer", "hrtimer_start") => source
            .add("hrtimer=0x%llx", timer)
            .add(" function=%s expires=%llu softexpires=%llu", "__callback($function), $expires, $softexpires"),
        (
            "kmem",
            "kfree" | "kmalloc" | "kmalloc_node" | "kmem_cache_alloc" | "kmem_cache_alloc_node" | "kmem_cache_free",
        ) => source.add("%s", "__call_site($call_site)"),
        ("tlb", "tlb_flush") => source.add(
            "pages=%ld reason=%s (%d)",
            r#"$pages, (const char *[]){ "flush on task switch", "remote shootdown", "local shootdown",
                "local mm shootdown" }[$reason], $reason"#,
        ),
        ("ftrace", "raw_data") => source.add("# %x %s", "$id, __print_hex($buf, 0x7fffffff)"),
        ("syscalls", "sys_enter_futex") => source.add("%s", &futex()),
        ("mac80211", "drv_bss_info_changed") => bss_info(&mut source),
        ("kvm", name) => kvm(&mut source, name)?,
        ("kvmmmu", "kvm_mmu_get_page") => {
            shadow_page(source.add("%s sp gfn %llx ", r#"$created ? "new" : "existing", $gfn"#))
        }
        ("kvmmmu", "kvm_mmu_sync_page" | "kvm_mmu_unsync_page" | "kvm_mmu_zap_page" | "kvm_mmu_prepare_zap_page") => {
            shadow_page(&mut source)
        }
        _ => return None,
    };
    Some(Handler { source: format!("\"{}\"{}", source.format, source.arguments), is_prefix: event.system == "kmem" })
}

/// The letters of `prev_state`, taken from the table in the event's own format.
fn task_state(arguments: &[Value]) -> String {
    fn rows(text: &Text) -> Option<helpers::Table> {
        match text {
            Text::Call(call, _) if call.name == "__print_flags" => {
                helpers::table(call.arguments.get(2..)?, IntType::U64).ok()
            }
            Text::Select(_, texts, _) => texts.iter().find_map(rows),
            _ => None,
        }
    }
    let own = arguments.iter().find_map(|value| rows(&value.text().ok()?));
    let table =
        own.unwrap_or_else(|| b"SDTtXZPI".iter().zip(0..).map(|(&letter, bit)| (1 << bit, vec![letter])).collect());
    let known = table.iter().fold(0, |known, row| known | row.0);
    let mut source = format!(r#"!($prev_state & {known}) ? "R" : __print_flags($prev_state & {known}, "|""#);
    for (mask, name) in table {
        let _ = write!(source, r#", {{ {mask}, "\{:o}" }}"#, name.first().unwrap_or(&b'?'));
    }
    source + ")"
}

/// Names the operation, and shows only the arguments that it uses.
fn futex() -> String {
    const ARGUMENTS: [(char, &str, &str); 6] = [
        ('x', " val=0x%08llx", "$val"),
        ('n', " val=%llu", "$val"),
        ('t', " utime=0x%08llx", "$utime"),
        ('2', " val2=%llu", "$utime"),
        ('a', " uaddr2=0x%08llx", "$uaddr2"),
        ('3', " val3=0x%08llx", "$val3"),
    ];
    const OPERATIONS: &str = "WAIT:xt WAKE:n FD:n REQUEUE:n2a CMP_REQUEUE:n2a3 WAKE_OP:n2a3 LOCK_PI:t UNLOCK_PI: \
        TRYLOCK_PI: WAIT_BITSET:xt3 WAKE_BITSET:n3 WAIT_REQUEUE_PI:xta3 CMP_REQUEUE_PI:n2a3";
    let mut source = String::new();
    for (number, (name, used)) in OPERATIONS.split(' ').filter_map(|operation| operation.split_once(':')).enumerate() {
        let used = || ARGUMENTS.iter().filter(|argument| used.contains(argument.0));
        let format: String = used().map(|argument| argument.1).collect();
        let values: String = used().flat_map(|argument| [", ", argument.2]).collect();
        let _ = write!(
            source,
            r#"((int)$op & ~0x180) == {number} ? __format("op=FUTEX_{name}%s%s uaddr=0x%08llx{format}",
                $op & 0x80 ? "|FUTEX_PRIVATE_FLAG" : "", $op & 0x100 ? "|FUTEX_CLOCK_REALTIME" : "", $uaddr{values}) : "#
        );
    }
    source
        + r#"__format("uaddr: 0x%08lx, op: 0x%08lx, val: 0x%08lx, utime: 0x%08lx, uaddr2: 0x%08lx, val3: 0x%08lx",
            $uaddr, $op, $val, $utime, $uaddr2, $val3)"#
}

fn bss_info<'s, 'a>(source: &'s mut Source<'a>) -> &'s mut Source<'a> {
    source.add("%s vif:%s(%d)", "$wiphy_name, $vif_name, $vif_type");
    let lines = [
        "assoc aid cts shortpre shortslot dtimper ",
        "bcnint assoc_cap basic_rates enable_beacon",
        "ht_operation_mode",
    ];
    for line in lines {
        source.add("\\n%65s", r#""""#);
        for (index, name) in line.split(' ').enumerate() {
            let conversion = if matches!(name, "assoc_cap" | "basic_rates") { "%#x" } else { "%d" };
            source.add(if index > 0 { " " } else { "" }, "").optional(&format!("{name}:{conversion}"), name);
        }
    }
    source
}

fn kvm<'s, 'a>(source: &'s mut Source<'a>, name: &str) -> Option<&'s mut Source<'a>> {
    Some(match name {
        "kvm_entry" => source.add(" vcpu %u", "$vcpu_id").guest_address(" rip 0x%llx", "rip"),
        "kvm_exit" => {
            source.exit_reason("exit_reason").guest_address(" rip 0x%llx", "guest_rip");
            source.optional(" info %llx", "info1").optional(" %llx", "info2")
        }
        "kvm_emulate_insn" => source
            .add("%llx:", "$csbase")
            .guest_address("%llx", "rip")
            .add(": %s%s", r#"__print_hex($insn, $len), $failed ? " FAIL" : """#),
        "kvm_nested_vmexit" | "kvm_nested_vmexit_inject" => {
            if name == "kvm_nested_vmexit" {
                source.guest_address(" rip %llx", "rip");
            }
            source.exit_reason("exit_code").add(
                " info1 %llx info2 %llx int_info %llx int_info_err %llx",
                "$exit_info1, $exit_info2, $exit_int_info, $exit_int_info_err",
            )
        }
        _ => return None,
    })
}

fn shadow_page<'s, 'a>(source: &'s mut Source<'a>) -> &'s mut Source<'a> {
    source.add(
        "%u q%u%s %c%c%c%s %spae %snxe %swp%s%s%s root %u %s",
        r#"$role.level, $role.quadrant, $role.direct ? " direct" : "",
            "-w"[$role.access >> 1 & 1], "-u"[$role.access >> 2], "-x"[$role.access & 1], $role.invalid ? " invalid" : "",
            $role.cr4_pae ? "" : "!", $role.nxe ? "" : "!", $role.cr0_wp ? "" : "!",
            $role >> 14 & 1 ? " smep" : "", $role >> 15 & 1 ? " smap" : "", $role >> 24 ? " smm" : "",
            $root_count, $unsync ? "unsync" : "sync""#,
    )
}
