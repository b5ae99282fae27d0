//! Files that our writer would refuse to make, put together byte by byte.

use trace_rs::format::{Codec, Compression, Encoder, Endian, MAGIC, id};
use trace_rs::limits;

use crate::made;

pub const PAGE: usize = 4096;

pub fn encoder() -> Encoder {
    Encoder::new(Endian::Little)
}

pub fn zstd(plain: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    Codec::default().pack(plain, Compression::Zstd, &mut frame).unwrap();
    frame
}

/// A chunk, or the body of a compressed section.
pub fn chunk(plain: &[u8]) -> Vec<u8> {
    let frame = zstd(plain);
    encoder().u32(frame.len() as u32).u32(plain.len() as u32).bytes(&frame).take()
}

/// One CPU's data: these chunks, `times` over.
pub fn cpu(chunks: &[Vec<u8>], times: usize) -> Vec<u8> {
    encoder().u32((chunks.len() * times) as u32).bytes(&chunks.concat().repeat(times)).take()
}

/// Pages that hold these payloads, whose sizes are multiples of 4, a nanosecond apart.
pub fn pages(payloads: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let (mut all, mut payloads, mut time) = (Vec::new(), payloads.into_iter().peekable(), 1);
    while payloads.peek().is_some() {
        let (mut records, mut size, start) = (encoder(), 0, time);
        while let Some(payload) = payloads.next_if(|payload| size + payload.len() + 8 <= PAGE - 16) {
            let words = if payload.len() > 112 { vec![32, payload.len() + 4] } else { vec![32 | (payload.len() / 4)] };
            words.iter().fold(&mut records, |records, &word| records.u32(word as u32)).bytes(&payload);
            (size, time) = (size + 4 * words.len() + payload.len(), time + 1);
        }
        all.extend(encoder().u64(start).counted(8, &records.take()).take());
        all.resize(all.len().next_multiple_of(PAGE), 0);
    }
    all
}

/// Unsigned LEB128 numbers.
pub fn varints(numbers: &[usize]) -> Vec<u8> {
    let digits = |&number: &usize| {
        let count = (number | 1).ilog2() / 7 + 1;
        (0..count).map(move |digit| (number >> (7 * digit)) as u8 & 127 | if digit + 1 < count { 128 } else { 0 })
    };
    numbers.iter().flat_map(digits).collect()
}

pub fn counted(bytes: &[u8]) -> Vec<u8> {
    [&varints(&[bytes.len()]), bytes].concat()
}

/// A version 7 file with zstd, whose options are compressed too.
#[derive(Default)]
pub struct Raw {
    /// The least size of the file. What is missing is padding, which raises the limits.
    pub size: usize,
    /// Each system, with the text of one format.
    pub formats: Vec<(&'static str, String)>,
    /// Further sections, each already compressed.
    pub sections: Vec<(u16, Vec<u8>)>,
    /// Further options, each with its id and size.
    pub options: Vec<u8>,
    /// The name, the page size and each CPU's data.
    pub buffers: Vec<(String, usize, Vec<Vec<u8>>)>,
    /// Whether the options section names itself as the next one.
    pub cyclic: bool,
}

impl Raw {
    /// A file of one `test/tick`.
    pub fn new(size: usize) -> Self {
        let tick = made::format("tick", made::TICK, &[("u32 n", 4, false)], r#""n=%u", REC->n"#);
        Self { size, formats: vec![("test", tick)], ..Self::default() }.events([made::tick(1, 1)])
    }

    pub fn format(mut self, system: &'static str, text: String) -> Self {
        self.formats.insert(0, (system, text));
        self
    }

    pub fn text(mut self, section: u16, text: &[u8]) -> Self {
        self.sections
            .push((section, chunk(&encoder().counted(if section == id::CMDLINES { 8 } else { 4 }, text).take())));
        self
    }

    pub fn option(mut self, id: u16, data: &[u8], times: usize) -> Self {
        self.options.extend(encoder().u16(id).counted(4, data).take().repeat(times));
        self
    }

    pub fn cpus(self, cpus: Vec<Vec<u8>>) -> Self {
        Self { buffers: vec![(String::new(), PAGE, cpus)], ..self }
    }

    pub fn events(self, payloads: impl IntoIterator<Item = Vec<u8>>) -> Self {
        self.cpus(vec![cpu(&pages(payloads).chunks(1 << 20).map(chunk).collect::<Vec<_>>(), 1)])
    }

    /// These events over and over, in as many pages as a file of its size may have.
    pub fn flood(self, payloads: impl Iterator<Item = Vec<u8>> + Clone) -> Self {
        let bytes: usize = payloads.clone().map(|payload| payload.len() + 4).sum();
        let plain = pages(std::iter::repeat_n(payloads, (1usize << 20).div_ceil(bytes)).flatten());
        let times = limits::EVENT_BYTES.of(self.size as u64) as usize / plain.len();
        self.cpus(vec![cpu(&plain.chunks(2 << 20).map(chunk).collect::<Vec<_>>(), times)])
    }

    pub fn bytes(mut self) -> Vec<u8> {
        let commit = b"\tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n";
        let headers = encoder().string("header_page").counted(8, commit).string("header_event").u64(0).take();
        let mut formats = encoder();
        formats.u32(self.formats.len() as u32);
        self.formats
            .iter()
            .fold(&mut formats, |out, (system, text)| out.string(system).u32(1).counted(8, text.as_bytes()));
        let usual = [(id::HEADER_INFO, headers), (id::FTRACE_EVENTS, vec![0; 4]), (id::EVENT_FORMATS, formats.take())];
        self.sections.extend(usual.map(|(id, plain)| (id, chunk(&plain))));

        let mut file =
            encoder().bytes(MAGIC).string("7").bytes(&[0, 8]).u32(PAGE as u32).string("zstd").string("").u64(0).take();
        let (first_options, mut options) = (file.len() - 8, encoder());
        let section = |file: &mut Vec<u8>, id, body: &[u8]| {
            let offset = file.len() as u64;
            file.extend(encoder().u16(id).u16(1).u32(0).counted(8, body).take());
            offset
        };
        for (id, body) in &self.sections {
            options.u16(*id).u32(8).u64(section(&mut file, *id, body));
        }
        for (name, page_size, cpus) in &self.buffers {
            let (mut offset, mut table) = (section(&mut file, id::BUFFER, &cpus.concat()), encoder());
            table.u64(offset).string(name).string("local").u32(*page_size as u32).u32(cpus.len() as u32);
            for (data, number) in cpus.iter().zip(0..) {
                table.u32(number).u64(offset + 16).u64(data.len() as u64);
                offset += data.len() as u64;
            }
            options.u16(id::BUFFER).counted(4, &table.take());
        }
        let padding = vec![0; self.size.saturating_sub(file.len())];
        section(&mut file, id::PADDING, &padding);
        options.bytes(&self.options).u16(id::DONE).u32(8).u64(if self.cyclic { file.len() as u64 } else { 0 });
        let offset = section(&mut file, id::DONE, &chunk(&options.take()));
        file[first_options..][..8].copy_from_slice(&offset.to_le_bytes());
        file
    }
}

/// The id of the format of samples.
const SAMPLE: u16 = 40_000;

/// The segments of a profile's tables.
pub struct Tables(pub Vec<u8>);

impl Tables {
    /// One kind of sample, one module, and string 1.
    pub fn new(string: &str) -> Self {
        let event = [counted(b"cpu-clock"), varints(&[0, 1, 1000, 0, SAMPLE.into()])].concat();
        Self(Vec::new()).add(1, &counted(string.as_bytes()), 1).add(2, &event, 1).add(3, b"\x04/app\0\0", 1)
    }

    /// A segment of `entries`, `times` over.
    pub fn add(mut self, tag: usize, entries: &[u8], times: usize) -> Self {
        self.0.extend(varints(&[tag]).into_iter().chain(counted(&entries.repeat(times))));
        self
    }

    /// Location and frame 0, with this many levels, each named by string 1.
    pub fn frame(self, levels: usize) -> Self {
        self.add(4, &[varints(&[0, 1, 0, 16, 1, 8, levels]), [1, 0, 7].repeat(levels)].concat(), 1).add(5, &[0, 0], 1)
    }

    /// Stacks from 1 to `depth`, in which frame 0 calls itself.
    pub fn recursion(self, depth: usize) -> Self {
        self.add(6, &[1, 0], depth)
    }

    /// Threads from 1 up, each with a name of its own.
    pub fn threads(self, count: usize) -> Self {
        let names: Vec<_> = (0..count).flat_map(|tid| counted(format!("t{tid}").as_bytes())).collect();
        let threads: Vec<_> = (1..=count).flat_map(|tid| varints(&[0, 1, tid, tid + 1])).collect();
        self.add(1, &names, 1).add(7, &threads, 1)
    }

    pub fn file(self, size: usize) -> Raw {
        let fields =
            [("u64 id", 8, false), ("u64 ip", 8, false), ("u64 period", 8, false), ("const char * stack", 8, false)];
        let option = encoder().u32(1).u32(self.0.len() as u32).bytes(&zstd(&self.0)).take();
        let raw = Raw::new(size).format("perf", made::format("cpu_sample", SAMPLE, &fields, r#""%s", REC->stack"#));
        raw.option(id::PROFILE, &option, 1).option(id::PID_SYMBOLS, b"1 1\n/app f 0 8\n\0", 1).events([sample(1, 1)])
    }
}

pub fn sample(tid: usize, stack: usize) -> Vec<u8> {
    made::payload(
        Endian::Little,
        SAMPLE,
        tid as u32,
        &encoder().u64(0).u64(8).u64(1000).u64(stack as u64).u64(1).take(),
    )
}
