//! Turns a print format into a [`Program`].

use super::cache::{Cache, Topic};
use super::kernel::Kernel;
use super::out::{Out, Snippet};
use super::pointer::{self, Naming};
use super::printf::{self, Count, Piece, Spec};
use super::program::{Input, Op, Program, Step};
use crate::expr::{self, Compiled, IntType, Load, Num, Text, Value};
use crate::schema::Field;

/// A piece of a format, with the arguments that its conversion takes.
pub(super) struct Bound<'a> {
    pub piece: Piece,
    /// One for each `*`, and then the value.
    pub arguments: &'a [Value],
}

/// Compiles the arguments of a print format. The first is the format string.
pub(super) fn arguments(source: &[u8], fields: &[Field], kernel: &Kernel) -> Compiled<Vec<Value>> {
    let compile = |source: &[u8]| kernel.with_scope(fields, |scope| expr::arguments(source, scope));
    let first_try = compile(source);
    if first_try.as_ref().is_ok_and(|values| values.first().and_then(Value::literal).is_some()) {
        return first_try;
    }
    // The kernel puts quotes around a format string without escaping the quotes in it.
    let source = source.trim_ascii();
    let ends = memchr::memmem::find_iter(source, b"\",").take(8).chain([source.len().saturating_sub(1)]);
    for end in ends.filter(|&end| end > 0 && source.starts_with(b"\"") && source[end] == b'"') {
        if let Ok(mut values) = compile(source.get(end + 2..).unwrap_or_default()) {
            values.insert(0, Value::Text(Text::Literal(expr::unescape(&source[1..end]).into())));
            return Ok(values);
        }
    }
    first_try
}

/// Pairs the conversions of the format in `values[0]` with the values after it.
pub(super) fn bind(values: &[Value], long_size: u8) -> Compiled<Vec<Bound<'_>>> {
    let format = values.first().and_then(Value::literal).ok_or("it does not start with a format string")?;
    let mut rest = &values[1..];
    let take = |piece: Piece| {
        let stars =
            |spec: Spec| [spec.width, spec.precision].iter().filter(|&&count| count == Count::FromArgument).count();
        let count = piece.spec.map_or(0, |spec| 1 + stars(spec));
        let arguments = rest.split_off(..count).ok_or("it has fewer arguments than conversions")?;
        Ok(Bound { piece, arguments })
    };
    printf::parse(format, long_size)?.into_iter().map(take).collect()
}

/// What the text of a program depends on.
#[derive(Clone, Copy, Default)]
struct Inputs {
    only: Option<Load>,
    several: bool,
}

/// Collects the steps of a program.
pub(super) struct Builder<'a> {
    pub kernel: &'a Kernel,
    steps: Vec<Step>,
    text: Vec<u8>,
    inputs: Inputs,
}

impl<'a> Builder<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        Self { kernel, steps: Vec::new(), text: Vec::new(), inputs: Inputs::default() }
    }

    pub fn finish(mut self) -> Program {
        if !self.text.is_empty() {
            self.op(Op::Nothing);
        }
        Program(self.steps.into())
    }

    pub fn literal(&mut self, text: &[u8]) {
        self.text.extend_from_slice(text);
    }

    fn op(&mut self, op: Op) {
        self.steps.push(Step { text: Snippet::new(&std::mem::take(&mut self.text)), op });
    }

    /// Notes that the text depends on a number.
    fn uses(&mut self, num: &Num) {
        self.inputs.several |= !num.depends_only_on(&mut self.inputs.only);
    }

    /// Adds an operation that may read any part of the event.
    pub fn routine(&mut self, routine: impl Fn(&mut Out, Input<'_>, &mut Cache) + Send + Sync + 'static) {
        self.inputs.several = true;
        self.op(Op::Routine(Box::new(routine)));
    }

    /// Adds a function of one number.
    pub fn function(&mut self, num: Num, function: impl Fn(&mut Out, &Kernel, u64) + Send + Sync + 'static) {
        self.uses(&num);
        let topic = Topic::new();
        self.op(match num {
            Num::Load(key) => {
                let op = Op::Routine(Box::new(move |out, input, _| function(out, input.kernel, key.get(input.data))));
                Op::Cached(topic, key, Program([Step { text: Snippet::default(), op }].into()))
            }
            _ => Op::Routine(Box::new(move |out, input, cache| {
                let value = num.get(input.data);
                cache.write(out, topic, value, |out, _| function(out, input.kernel, value));
            })),
        });
    }

    /// Builds a program that is part of this one.
    fn part(&mut self, build: impl FnOnce(&mut Self) -> Compiled<()>) -> Compiled<Program> {
        let mut part = Self { inputs: self.inputs, ..Self::new(self.kernel) };
        build(&mut part)?;
        self.inputs = part.inputs;
        Ok(part.finish())
    }

    /// Adds what `build` adds, through the cache if it depends on one field and is worth it.
    fn cached(&mut self, build: impl FnOnce(&mut Self) -> Compiled<()>) -> Compiled<()> {
        let mut part = Self::new(self.kernel);
        build(&mut part)?;
        let Inputs { only, several } = part.inputs;
        self.inputs.several |= several;
        only.into_iter().for_each(|key| self.uses(&Num::Load(key)));
        match (only, &part.steps[..]) {
            (_, []) => self.literal(&part.text),
            (_, [Step { op: Op::Cached(..) | Op::String(_), text }]) if text.is_empty() && part.text.is_empty() => {
                self.op(part.steps.remove(0).op);
            }
            (Some(key), _) if !several => self.op(Op::Cached(Topic::new(), key, part.finish())),
            _ => {
                let mut steps = part.steps.into_iter();
                match steps.next() {
                    Some(first) if first.text.is_empty() => self.op(first.op),
                    first => {
                        self.op(Op::Nothing);
                        self.steps.extend(first);
                    }
                }
                self.steps.extend(steps);
                self.text = part.text;
            }
        }
        Ok(())
    }

    /// Adds the format in `values[0]`, applied to the values after it.
    pub fn format(&mut self, values: &[Value]) -> Compiled<()> {
        for bound in bind(values, self.kernel.long_size)? {
            self.literal(&bound.piece.text);
            self.conversion(&bound)?;
        }
        Ok(())
    }

    pub fn conversion(&mut self, bound: &Bound<'_>) -> Compiled<()> {
        let (Some(mut spec), [stars @ .., value]) = (bound.piece.spec, bound.arguments) else { return Ok(()) };
        let mut stars = stars.iter().map(|star| star.number(IntType::INT)).collect::<Compiled<Vec<_>>>()?;
        if stars.iter().all(|star| star.constant().is_some()) {
            spec = resolve(spec, &std::mem::take(&mut stars), &[]);
        }
        match spec.letter {
            b'p' => self.pointer(spec, stars, &bound.piece.extension, value),
            b's' => self.cached(|builder| builder.string(spec, stars, &value.text()?)),
            _ => {
                self.integer(spec, stars, value.number(spec.argument_type())?);
                Ok(())
            }
        }
    }

    pub fn integer(&mut self, spec: Spec, stars: Vec<Num>, num: Num) {
        if num.is_guess() {
            return self.literal(b"?");
        }
        self.uses(&num);
        let digits = match (spec.width, spec.precision) {
            _ if spec.alternate || spec.sign.is_some() => None,
            (Count::Absent, Count::Absent) => Some(1),
            (Count::Given(digits), Count::Absent) if spec.zeros && !spec.left => Some(digits as u32),
            (Count::Absent, Count::Given(digits)) => Some(digits as u32),
            _ => None,
        };
        match (spec.letter, digits) {
            (b'd' | b'i', Some(1)) => self.op(Op::Signed(num)),
            (b'u', Some(1)) => self.op(Op::Unsigned(num)),
            (b'u', Some(digits @ 2..=8)) => self.op(Op::Padded(num, digits)),
            (b'x', Some(digits @ 1..=16)) => self.op(Op::Hex(num, digits)),
            _ if stars.is_empty() => {
                self.op(Op::Routine(Box::new(move |out, input, _| spec.integer(out, num.get(input.data)))))
            }
            _ => self.routine(move |out, input, _| resolve(spec, &stars, input.data).integer(out, num.get(input.data))),
        }
    }

    fn string(&mut self, spec: Spec, stars: Vec<Num>, text: &Text) -> Compiled<()> {
        // trace-cmd does not pad a constant string of the kernel's.
        if spec.is_bare() || (matches!(text, Text::Kernel(_)) && spec.precision == Count::Absent) {
            return self.text(text);
        }
        let program = self.part(|part| part.text(text))?;
        stars.iter().for_each(|star| self.uses(star));
        self.op(Op::Routine(Box::new(move |out, input, cache| {
            let start = out.len();
            program.run(out, input, cache);
            resolve(spec, &stars, input.data).fit_string(out, start);
        })));
        Ok(())
    }

    pub fn text(&mut self, text: &Text) -> Compiled<()> {
        match text {
            Text::Literal(text) => self.literal(crate::format::until_nul(text)),
            Text::Stored(span) => {
                self.inputs.several = true;
                self.op(Op::String(span.clone()));
            }
            Text::Kernel(num) | Text::Select(num, ..) if num.is_guess() => self.literal(b"?"),
            Text::Kernel(address) => {
                self.function(address.clone(), |out, kernel, address| match kernel.string(address) {
                    Some(text) => out.push(text),
                    None => out.hex(address, 1),
                })
            }
            Text::Select(condition, texts, _) => {
                self.uses(condition);
                let programs = [self.part(|part| part.text(&texts[0]))?, self.part(|part| part.text(&texts[1]))?];
                self.op(Op::Select(condition.clone(), Box::new(programs)));
            }
            Text::Joined(texts, _) => texts.iter().try_for_each(|text| self.text(text))?,
            Text::Call(call, _) => self.helper(call)?,
        }
        Ok(())
    }

    fn pointer(&mut self, spec: Spec, stars: Vec<Num>, extension: &[u8], value: &Value) -> Compiled<()> {
        let extension = extension.to_vec();
        let Value::Memory(memory) = value else {
            let address = value.number(self.kernel.long())?;
            if Naming::of(&extension).is_some() || extension.starts_with(b"e") {
                self.function(address, move |out, kernel, address| pointer::by_value(out, kernel, &extension, address));
            } else {
                self.uses(&address);
                self.op(Op::Pointer(address));
            }
            return Ok(());
        };
        if !pointer::is_by_reference(&extension) {
            // Where the event lay in the kernel's memory is not recorded.
            self.literal(b"?");
            return Ok(());
        }
        let (span, element) = (memory.span.clone(), usize::from(memory.element.size));
        self.routine(move |out, input, _| {
            let width = resolve(spec, &stars, input.data).width.given();
            let size = if pointer::width_is_size(&extension) { width } else { Some(element) };
            pointer::by_reference(out, input.kernel, &extension, span.onward(input.data), size);
        });
        Ok(())
    }
}

/// Gives a conversion the values of its `*`.
fn resolve(spec: Spec, stars: &[Num], data: &[u8]) -> Spec {
    let mut stars = stars.iter();
    spec.resolved(|| stars.next().map_or(0, |star| star.get(data) as i32))
}
