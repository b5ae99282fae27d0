//! Files that a released version wrote, which every later one must read the same.

use std::fs;
use std::path::Path;

use trace_rs::Trace;
use trace_rs::format::id;
use trace_rs::profile::{Count, Profile};

use crate::made;
use crate::support::{Run, scratch, testdata, trace_rs};

const STACKS: [(&str, &str, u64); 3] =
    [("app", "main|work>inner", 6), ("worker 1", "main|k:read", 3), ("app", "[truncated]|?", 1)];

fn counts() -> impl Iterator<Item = Count<'static>> {
    let readings = [
        (1, "cycles", 3000, 100),
        (1, "instructions", 6000, 100),
        (2, "cycles", 2000, 50),
        (2, "instructions", 1000, 100),
    ];
    readings.into_iter().map(|(second, event, value, running)| Count {
        event,
        time: second * 1_000_000_000,
        cpu: None,
        thread: None,
        value,
        enabled: 100,
        running,
    })
}

/// Writes `profile-v1.dat` and `counters-v1.dat` as they were made. Those in `testdata/stored` are never made again.
fn write_files(folder: &Path) {
    made::profile(&folder.join("profile-v1.dat"), &STACKS);
    let mut writer = made::profile_writer(&folder.join("counters-v1.dat"));
    counts().for_each(|count| writer.count(&count).unwrap());
    writer.finish().unwrap();
}

#[test]
fn stored_files_read_as_what_was_put_in_them() {
    let fresh = scratch();
    write_files(fresh.path());
    if let Some(folder) = std::env::var_os("STORE_FILES_IN") {
        write_files(Path::new(&folder));
    }
    for folder in [fresh.path(), &testdata("stored")] {
        let run = |args: &str| trace_rs(args.split(' ')).current_dir(folder).text();
        assert_eq!(
            run("convert -i profile-v1.dat --to folded"),
            "app;[truncated];app+0x508 1\napp;main;work;inner 6\nworker_1;main;read 3\n"
        );
        assert_eq!(
            run("lookup -i profile-v1.dat --pid 700 400208"),
            "0x400208 work+0x8 /opt/my app/app start=0x400200\n"
        );
        assert!(run("top profile-v1.dat --by line -n 1").contains("app.c:20 inner"));
        assert_eq!(run("report profile-v1.dat"), trace_rs(["report", "profile-v1.dat"]).current_dir(&fresh).text());

        let trace = Trace::open(folder.join("counters-v1.dat")).unwrap();
        let (profile, mut events) = (Profile::read(&trace), trace.events());
        counts().for_each(|count| assert_eq!(profile.count(&events.next().unwrap().unwrap()), Some(count)));
        assert!(events.next().unwrap().is_none());
    }
}

#[test]
fn newer_tables_still_give_their_events_and_say_to_upgrade() {
    let (folder, mut bytes) = (scratch(), fs::read(testdata("stored/profile-v1.dat")).unwrap());
    let trace = Trace::from_bytes(bytes.clone()).unwrap();
    let tables = &trace.raw_options().iter().find(|option| option.id == id::PROFILE).unwrap().data;
    let at = bytes.windows(tables.len()).position(|window| window == tables).unwrap();
    bytes[at] = 2;
    fs::write(folder.path().join("trace.dat"), bytes).unwrap();
    let output = trace_rs(["report"]).current_dir(&folder).outcome();
    let (text, message) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(text.matches("cpu_sample").count() == 10 && text.contains("inner"), "{text}");
    assert!(message.contains("version 2") && message.contains("upgrade") && !message.contains("damaged"), "{message}");
}
