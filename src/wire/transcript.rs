//! Assembles the provider's own assistant turn from the bytes of a whole answer.
//!
//! Those are the bytes that the caller would get, so a resumed answer needs nothing of its own.

use bytes::Bytes;

use super::{Dialect, Parser, Reply, dialect::list, json::Json, request::Profile};

pub(crate) struct Transcript<'a> {
    pub(crate) dialect: Dialect,
    pub(crate) profile: &'a Profile,
    pub(crate) bytes: Bytes,
}

impl Transcript<'_> {
    /// The answer, with its turn.
    pub(crate) fn assemble(&self) -> Reply {
        let mut reply = Reply::default();
        self.replay(|parser| parser.answer.events.iter().for_each(|event| reply.push(event)));
        let each = |visit: &mut dyn FnMut(Json<'_>)| self.replay(|p| visit(p.frame().json));
        let entries = self.dialect.wire().native_turn(&each, &reply);
        reply.facts.turn = Some((self.dialect, list(entries)));
        reply
    }

    fn replay(&self, mut visit: impl FnMut(&Parser)) {
        // These bytes were checked against the limits when they were first read.
        let unlimited = (usize::MAX, usize::MAX);
        let mut parser = Parser::new(self.dialect, self.profile, Bytes::new(), unlimited);
        parser.scanner.push(self.bytes.clone());
        while !parser.answer.ended
            && parser.next().is_ok_and(|more| more || parser.last().is_ok_and(|last| last))
        {
            visit(&parser);
        }
    }
}
