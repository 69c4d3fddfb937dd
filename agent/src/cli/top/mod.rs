//! The view of `status`, kept live.

mod input;
mod screen;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Context;
use brokerguard_sdk::human;
use input::{ASK_EVERY, Input, InputThreads};
use ratatui::{
    Frame,
    crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers},
    layout::{Constraint, Layout},
    style::Stylize,
    text::Text,
};
use screen::Screen;

use super::{
    status::{self, Options},
    view::{Extent, View, ViewOptions},
};
use crate::{
    cluster::ClusterStatus,
    daemon::{
        Broker, Status,
        control::{self, Unanswered},
    },
};

/// An answer older than this is no longer shown as the present.
const TRUSTED_FOR: Duration = Duration::from_secs(5);

pub(super) fn run(socket: &Path, options: &Options) -> anyhow::Result<()> {
    if options.ask.output.json || !status::has_screen() {
        return status::run(socket, options);
    }
    let mut top = Top::new(Shown::ask(socket, options.cluster)?, options.all, Instant::now());
    let threads = InputThreads::catch_signals()?;
    let mut screen =
        Screen::take().context("cannot use this terminal; try `brokerguard status`")?;
    let input = threads.listen(socket.into(), options.cluster)?;
    loop {
        screen.draw(|frame| top.draw(frame, status::has_colour(), Instant::now()))?;
        match input.recv_timeout(ASK_EVERY) {
            Ok(Input::Stop) => return Ok(()),
            Ok(Input::Answer(answer)) => top.update(answer, Instant::now()),
            Ok(Input::Terminal(Event::Key(KeyEvent { code, modifiers, .. }))) => {
                match (code, modifiers.contains(KeyModifiers::CONTROL)) {
                    (KeyCode::Char('q') | KeyCode::Esc, false) => return Ok(()),
                    (KeyCode::Char('c' | 'd'), true) => return Ok(()),
                    (KeyCode::Char('z'), true) => screen.suspend()?,
                    (KeyCode::Char('l'), true) => screen.repaint()?,
                    _ => top.press(code),
                }
            }
            Ok(Input::Terminal(_)) | Err(_) => {}
        }
    }
}

enum Shown {
    Node(Box<Status>),
    Cluster(Box<ClusterStatus>),
}

impl Shown {
    fn ask(socket: &Path, is_cluster: bool) -> Result<Self, Unanswered> {
        if is_cluster {
            return Ok(Self::Cluster(control::cluster_status(socket)?.into()));
        }
        Ok(Self::Node(control::status(socket)?.into()))
    }

    fn view(&self, options: ViewOptions) -> View {
        match self {
            Self::Node(status) => View::new(status, options),
            Self::Cluster(status) => View::of_cluster(status, options),
        }
    }
}

struct Top {
    last: Shown,
    answered_at: Instant,
    /// Why the latest question got no answer.
    failure: Option<String>,
    all: bool,
    /// Lines scrolled past, and those that one screen holds.
    scroll: usize,
    page: usize,
}

impl Top {
    fn new(last: Shown, all: bool, answered_at: Instant) -> Self {
        Self { last, answered_at, failure: None, all, scroll: 0, page: 1 }
    }

    fn update(&mut self, answer: Result<Shown, Unanswered>, now: Instant) {
        match answer {
            Ok(status) => {
                self.last = status;
                self.answered_at = now;
                self.failure = None;
            }
            Err(failure) => self.failure = Some(failure.to_string()),
        }
    }

    fn press(&mut self, key: KeyCode) {
        self.all ^= key == KeyCode::Char('a');
        self.scroll = match key {
            KeyCode::Down | KeyCode::Char('j') => self.scroll.saturating_add(1),
            KeyCode::Up | KeyCode::Char('k') => self.scroll.saturating_sub(1),
            KeyCode::PageDown | KeyCode::Char(' ') => self.scroll.saturating_add(self.page),
            KeyCode::PageUp | KeyCode::Char('b') => self.scroll.saturating_sub(self.page),
            KeyCode::Home | KeyCode::Char('g') => 0,
            KeyCode::End | KeyCode::Char('G') => usize::MAX,
            _ => self.scroll,
        };
    }

    /// What to show in place of the last answer, once that is too old to trust.
    fn stale_notice(&self, now: Instant) -> Option<Shown> {
        let age = now.duration_since(self.answered_at);
        let silence = (age > TRUSTED_FOR).then_some("the agent does not answer");
        let why = self.failure.as_deref().or(silence)?;
        let age = human::duration(Duration::from_secs(age.as_secs()));
        let notice =
            |verdict| format!("The last verdict was {verdict}, {age} ago. Still trying: {why}");
        Some(match &self.last {
            Shown::Node(last) => {
                let broker =
                    Broker { up: false, error: Some(notice(last.health)), ..last.broker.clone() };
                Shown::Node(Status { broker, ..Status::default() }.into())
            }
            Shown::Cluster(last) => Shown::Cluster(last.outdated(notice(last.health)).into()),
        })
    }

    fn draw(&mut self, frame: &mut Frame, colour: bool, now: Instant) {
        let [body, footer] =
            Layout::vertical([Constraint::Min(1), Constraint::Length(1)]).areas(frame.area());
        self.page = body.height.into();
        let extent = if self.all { Extent::All } else { Extent::Screen(self.page) };
        let options = ViewOptions { width: body.width.into(), extent, colour, sparklines: true };
        let view = self.stale_notice(now).as_ref().unwrap_or(&self.last).view(options);

        let rows = view.lines.len();
        self.scroll = self.scroll.min(rows.saturating_sub(self.page));
        let (first, last) = (self.scroll + 1, rows.min(self.scroll + self.page));
        let keys = match view.omission() {
            _ if self.all => {
                format!("q quit   a fit   ↑↓ PgUp PgDn   rows {first}-{last} of {rows}")
            }
            Some(omission) => format!("q quit   a all   {omission}"),
            None => "q quit   a all".into(),
        };
        let shown = view.lines.into_iter().skip(self.scroll).take(self.page);
        frame.render_widget(Text::from_iter(shown), body);
        frame.render_widget(options.finish(keys.dim().into()), footer);
    }
}

#[cfg(test)]
mod tests {
    use ratatui::{Terminal, backend::TestBackend};

    use super::*;
    use crate::{cluster::NodeStatus, engine::Health};

    fn drawn(top: &mut Top, (width, height): (u16, u16), now: Instant) -> Terminal<TestBackend> {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| top.draw(frame, true, now)).unwrap();
        terminal
    }

    fn shown(top: &mut Top, now: Instant) -> String {
        drawn(top, (80, 24), now).backend().to_string()
    }

    #[test]
    fn an_agent_that_hangs_is_not_shown_as_healthy() {
        let (healthy, start) = (Status { health: Health::Ok, ..Status::default() }, Instant::now());
        let (mut top, late) =
            (Top::new(Shown::Node(healthy.clone().into()), false, start), start + 2 * TRUSTED_FOR);
        assert!(shown(&mut top, start + TRUSTED_FOR).starts_with("\"OK"));
        let text = shown(&mut top, late);
        assert!(text.starts_with("\"UNKNOWN") && text.contains("was ok, 10s ago"), "{text}");
        top.update(Ok(Shown::Node(healthy.into())), late);
        assert!(shown(&mut top, late).starts_with("\"OK"));
    }

    #[test]
    fn no_node_stays_healthy_once_the_agent_hangs() {
        let node = NodeStatus { node_id: 7, health: Health::Ok, ..NodeStatus::default() };
        let healthy =
            ClusterStatus { health: Health::Ok, nodes: vec![node], ..ClusterStatus::default() };
        let start = Instant::now();
        let mut top = Top::new(Shown::Cluster(healthy.into()), false, start);
        assert!(shown(&mut top, start).contains("1 node: 1 ok"));
        let text = shown(&mut top, start + 2 * TRUSTED_FOR);
        assert!(text.contains("UNKNOWN  1 node: 1 unknown") && text.contains("was ok"), "{text}");
    }

    #[test]
    fn scrolling_reaches_every_row_and_no_further() {
        let warnings = (0..100).map(|n| format!("warning {n}.")).collect();
        let now = Instant::now();
        let mut top =
            Top::new(Shown::Node(Status { warnings, ..Status::default() }.into()), false, now);
        assert!(shown(&mut top, now).contains("rows left out"));
        for key in [KeyCode::Char('a'), KeyCode::End, KeyCode::Down] {
            top.press(key);
        }
        let end = shown(&mut top, now);
        assert!(end.contains("warning 99."), "{end}");
        top.press(KeyCode::Up);
        assert_ne!(shown(&mut top, now), end);
        for size in [(0, 0), (1, 1), (80, 1), (3, 200)] {
            top.press(KeyCode::PageDown);
            drawn(&mut top, size, now);
        }
        top.press(KeyCode::Home);
        assert!(shown(&mut top, now).contains("rows 1-23 of"));
    }
}
