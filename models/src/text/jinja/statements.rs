//! Writing a parsed template out again, with its [expressions](super::expressions) rewritten.
//!
//! Each tag stays on its line, so that an error names the right one. Plain text becomes a string,
//! so that everything that is written is counted.

use std::collections::HashSet;
use std::mem;

use minijinja::machinery::ast::{Expr, ForLoop, IfCond, Macro, Stmt};

use super::expressions::{Rewriter, quoted};
use super::{Result, unsupported};

pub(super) fn rewrite(template: &Stmt<'_>) -> Result<String> {
    let expressions = Rewriter { macros_with_defaults: HashSet::new() };
    let mut writer = Writer { text: String::new(), line: 1, is_in_scope: false, expressions };
    writer.statement(template)?;
    Ok(writer.text)
}

struct Writer<'a> {
    text: String,
    line: u16,
    /// Whether a block with variables of its own is open within the innermost loop.
    is_in_scope: bool,
    expressions: Rewriter<'a>,
}

impl<'a> Writer<'a> {
    fn statement(&mut self, statement: &Stmt<'a>) -> Result<()> {
        match statement {
            Stmt::Template(template) => self.statements(&template.children)?,
            Stmt::EmitRaw(text) => self.emit(&quoted(text.raw)),
            Stmt::EmitExpr(emitted) => {
                let value = self.expression(&emitted.expr);
                self.emit(&value);
            }
            Stmt::IfCond(branch) => {
                self.branches("if", branch)?;
                self.tag("endif");
            }
            Stmt::ForLoop(each) => self.for_loop(each)?,
            Stmt::Set(set) => {
                let mut attributes = Vec::new();
                let target = target(&set.target, &mut attributes);
                let value = self.expression(&set.expr);
                self.tag(&format!("set {target} = {value}"));
                self.assign(&attributes);
            }
            Stmt::SetBlock(set) => {
                let mut attributes = Vec::new();
                let target = target(&set.target, &mut attributes);
                let filters = set.filter.as_ref().map(|filters| self.expression(filters));
                self.block("set", &(target + &filters.unwrap_or_default()), &set.body)?;
                self.assign(&attributes);
            }
            Stmt::WithBlock(with) => {
                // In Jinja2 no value sees another of the names, so all are assigned at once.
                let mut names = String::new();
                let mut values = String::new();
                for (name, value) in &with.assignments {
                    names += &(target(name, &mut Vec::new()) + ",");
                    values += &(self.expression(value) + ",");
                }
                let head = if names.is_empty() { names } else { format!("({names}) = ({values})") };
                self.block("with", &head, &with.body)?;
            }
            Stmt::FilterBlock(block) => {
                let filters = self.expression(&block.filter);
                self.block("filter", filters.trim_start_matches('|'), &block.body)?;
            }
            Stmt::Macro(definition) => {
                if !definition.defaults.is_empty() {
                    self.expressions.macros_with_defaults.insert(definition.name);
                }
                self.tag(&format!(
                    "macro {}({})",
                    definition.name,
                    parameters(definition).join(",")
                ));
                self.macro_body(definition)?;
                self.tag("endmacro");
            }
            Stmt::CallBlock(block) => {
                let call = self.expressions.call(&block.call);
                self.tag(&format!("call({}) {call}", parameters(&block.macro_decl).join(",")));
                self.macro_body(&block.macro_decl)?;
                self.tag("endcall");
            }
            Stmt::Block(block) => self.block("block", block.name, &block.body)?,
            // minijinja would jump out without closing the block.
            Stmt::Continue(_) | Stmt::Break(_) if self.is_in_scope => {
                return Err(unsupported("break or continue within with, set or filter"));
            }
            Stmt::Continue(_) => self.tag("continue"),
            Stmt::Break(_) => self.tag("break"),
            Stmt::AutoEscape(block) => {
                if block.enabled.as_const().is_none_or(|enabled| enabled.is_true()) {
                    return Err(unsupported("autoescape"));
                }
                self.block("with", "", &block.body)?;
            }
            // These fail in transformers too.
            Stmt::Do(_) => return Err(unsupported("the tag do")),
            Stmt::Extends(_) | Stmt::Include(_) | Stmt::Import(_) | Stmt::FromImport(_) => {
                return Err(unsupported("extends, include or import"));
            }
        }
        Ok(())
    }

    fn statements(&mut self, statements: &[Stmt<'a>]) -> Result<()> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    /// What is set within it is not seen after it.
    fn block(&mut self, name: &str, head: &str, body: &[Stmt<'a>]) -> Result<()> {
        let was_in_scope = mem::replace(&mut self.is_in_scope, true);
        self.tag(&format!("{name} {head}"));
        self.tag("with");
        self.statements(body)?;
        self.tag("endwith");
        self.tag(&format!("end{name}"));
        self.is_in_scope = was_in_scope;
        Ok(())
    }

    fn for_loop(&mut self, each: &ForLoop<'a>) -> Result<()> {
        let target = target(&each.target, &mut Vec::new());
        let mut head = format!("for {target} in {}|py.iterable", self.expression(&each.iter));
        if let Some(condition) = &each.filter_expr {
            head += &format!(" if {}", self.expression(condition));
        }
        if each.recursive {
            head += " recursive";
        }
        if each.else_body.is_empty() {
            self.loop_body(&head, &each.body)?;
            self.tag("endfor");
            return Ok(());
        }
        if each.recursive {
            return Err(unsupported("else in a recursive loop"));
        }
        // Jinja2 runs `else` unless some pass has reached the end of the body, without a jump.
        let flag = format!("__loop{}", self.text.len());
        self.tag(&format!("set {flag} = namespace()"));
        self.loop_body(&head, &each.body)?;
        self.emit(&format!(r#"{flag}|py.assign("ended", true)"#));
        self.tag("endfor");
        self.tag(&format!("if not {flag}.ended"));
        self.statements(&each.else_body)?;
        self.tag("endif");
        Ok(())
    }

    fn loop_body(&mut self, head: &str, body: &[Stmt<'a>]) -> Result<()> {
        let was_in_scope = mem::take(&mut self.is_in_scope);
        self.tag(head);
        self.statements(body)?;
        self.is_in_scope = was_in_scope;
        Ok(())
    }

    /// Defaults are set here, in order, because one may depend on the parameters before it.
    fn macro_body(&mut self, definition: &Macro<'a>) -> Result<()> {
        if !definition.defaults.is_empty() {
            let names = parameters(definition);
            let (required, optional) = names.split_at(names.len() - definition.defaults.len());
            for name in required {
                self.tag(&format!("set {name} = {name}|py.received"));
            }
            for (name, default) in optional.iter().zip(&definition.defaults) {
                let default = self.expression(default);
                self.tag(&format!(
                    "set {name} = {name}|py.received if {name} is defined else {default}"
                ));
            }
        }
        self.statements(&definition.body)
    }

    fn branches(&mut self, keyword: &str, branch: &IfCond<'a>) -> Result<()> {
        let condition = self.expression(&branch.expr);
        self.tag(&format!("{keyword} {condition}"));
        self.statements(&branch.true_body)?;
        match &branch.false_body[..] {
            [] => Ok(()),
            [Stmt::IfCond(next)] => self.branches("elif", next),
            otherwise => {
                self.tag("else");
                self.statements(otherwise)
            }
        }
    }

    /// Moves the values of a [`target`]'s temporary variables to their namespaces.
    fn assign(&mut self, attributes: &[(&Expr<'a>, &str)]) {
        for (index, (namespace, name)) in attributes.iter().enumerate() {
            let namespace = self.expressions.rewrite(namespace);
            self.emit(&format!("{namespace}|py.assign({}, __assigned{index})", quoted(name)));
        }
    }

    /// Goes to the line of `expression`, and gives it rewritten.
    fn expression(&mut self, expression: &Expr<'a>) -> String {
        let line = expression.span().start_line;
        if line > self.line {
            self.text += &format!("{{#{}#}}", "\n".repeat((line - self.line).into()));
            self.line = line;
        }
        self.expressions.rewrite(expression)
    }

    fn emit(&mut self, value: &str) {
        self.text += &format!("{{{{ {value} }}}}");
    }

    fn tag(&mut self, content: &str) {
        self.text += &format!("{{% {content} %}}");
    }
}

fn parameters(definition: &Macro<'_>) -> Vec<String> {
    definition.args.iter().map(|name| target(name, &mut Vec::new())).collect()
}

/// What is assigned to. A temporary variable stands in for each of the `attributes` of namespaces.
fn target<'t, 'a>(assigned: &'t Expr<'a>, attributes: &mut Vec<(&'t Expr<'a>, &'a str)>) -> String {
    match assigned {
        Expr::Var(variable) => variable.id.to_owned(),
        Expr::List(list) => {
            let items = list.items.iter().map(|item| target(item, attributes) + ",");
            format!("({})", items.collect::<String>())
        }
        Expr::GetAttr(attribute) => {
            attributes.push((&attribute.expr, attribute.name));
            format!("__assigned{}", attributes.len() - 1)
        }
        _ => unreachable!("the parser takes no other target"),
    }
}
