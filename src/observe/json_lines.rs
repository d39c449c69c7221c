//! `LOG_FORMAT=json`: one flat object for each event, which always has `level`, `chain` and `block`.

use std::{collections::BTreeMap, fmt, io::Write};

use serde::Serialize;
use tracing::{
    Event, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Id},
};
use tracing_subscriber::{
    Layer,
    fmt::{
        format::Writer,
        time::{FormatTime, SystemTime},
    },
    layer::Context,
    registry::LookupSpan,
};

use super::Console;

pub(super) struct JsonLines(pub(super) Console);

#[derive(Clone, Default, Serialize)]
struct Line {
    timestamp: String,
    level: &'static str,
    chain: Option<String>,
    block: Option<u64>,
    message: String,
    #[serde(flatten)]
    numbers: BTreeMap<&'static str, u64>,
}

impl Visit for Line {
    fn record_u64(&mut self, field: &Field, value: u64) {
        match field.name() {
            "block" => self.block = Some(value),
            name => drop(self.numbers.insert(name, value)),
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "chain" => self.chain = Some(format!("{value:?}")),
            "message" => self.message.insert_str(0, &format!("{value:?}")),
            name => self.message += &format!(" {name}={value:?}"),
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for JsonLines {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut line = Line::default();
        attributes.record(&mut line);
        context.span(id).into_iter().for_each(|span| span.extensions_mut().insert(line.clone()));
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let inherited = context.event_span(event).and_then(|span| span.extensions().get::<Line>().cloned());
        let mut line = Line { level: event.metadata().level().as_str(), ..inherited.unwrap_or_default() };
        SystemTime.format_time(&mut Writer::new(&mut line.timestamp)).expect("a String takes any text");
        event.record(&mut line);
        let text = serde_json::to_string(&line).expect("a line has only text keys") + "\n";
        let _never_fails = self.0.clone().write_all(text.as_bytes());
    }
}
