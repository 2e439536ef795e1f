/// Finds the end of one bare JSON object by matching its braces.
#[derive(Default)]
pub(super) struct ObjectScan {
    depth: usize,
    in_string: bool,
    /// The next byte follows a backslash.
    escaped: bool,
}

impl ObjectScan {
    /// Scans `object[from..]`, and returns the object's length once it is closed.
    #[inline]
    pub(super) fn scan(&mut self, object: &[u8], mut from: usize) -> Option<usize> {
        loop {
            if self.escaped {
                object.get(from)?;
                self.escaped = false;
                from += 1;
            }
            if self.in_string {
                from += memchr::memchr2(b'"', b'\\', &object[from..])?;
            }
            let byte = object.get(from)?;
            from += 1;
            match byte {
                b'"' => self.in_string = !self.in_string,
                b'\\' => self.escaped = self.in_string,
                b'{' => self.depth += 1,
                b'}' if self.depth == 1 => {
                    self.depth = 0;
                    return Some(from);
                }
                b'}' => self.depth -= 1,
                _ => {}
            }
        }
    }
}
