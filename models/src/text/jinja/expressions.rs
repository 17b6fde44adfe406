//! Writing a parsed expression out again, with [filters](super::operators) for its operators.
//!
//! `a + b ~ c` becomes `a|py.add(b|py.concatenate(c))`. A filter may follow whatever is written.

use std::collections::HashSet;

use minijinja::Value;
use minijinja::machinery::ast::{
    BinOp, BinOpKind, Call, CallArg, CompareOpKind, Expr, GetAttr, IfExpr, UnaryOpKind,
};

use super::methods::is_method_name;

pub(super) struct Rewriter<'a> {
    /// These have to tell an argument that is undefined from one that is absent.
    pub(super) macros_with_defaults: HashSet<&'a str>,
}

impl Rewriter<'_> {
    pub(super) fn rewrite(&self, expression: &Expr<'_>) -> String {
        match expression {
            Expr::Const(constant) => literal(&constant.value),
            Expr::Var(variable) if variable.id == "loop" => "loop|py.detached".to_owned(),
            Expr::Var(variable) => variable.id.to_owned(),
            Expr::List(list) => format!("[{}]|py.made", self.items(&list.items)),
            Expr::Tuple(tuple) => format!("({})|py.made", self.items(&tuple.items)),
            Expr::Map(map) => {
                let pairs = map.keys.iter().zip(&map.values).map(|(key, value)| {
                    format!("{}|py.read: {}, ", self.rewrite(key), self.rewrite(value))
                });
                format!("{{{}}}|py.made", pairs.collect::<String>())
            }
            Expr::UnaryOp(unary) => match unary.op {
                UnaryOpKind::Not => format!("(not {})", self.rewrite(&unary.expr)),
                UnaryOpKind::Neg => format!("(-({}))", self.rewrite(&unary.expr)),
            },
            Expr::BinOp(binary) => self.binary(binary),
            Expr::Compare(chain) => {
                let rest = chain.ops.iter().map(|next| {
                    format!(r#""{}", {}, "#, comparison(next.op), self.rewrite(&next.expr))
                });
                format!("{}|py.compare({})", self.rewrite(&chain.expr), rest.collect::<String>())
            }
            Expr::IfExpr(choice) => format!("({})", self.choices(choice)),
            Expr::Filter(filter) => {
                let arguments = self.arguments(&filter.args, "");
                format!("{}|{}({arguments})", self.optional(&filter.expr), filter.name)
            }
            Expr::Test(test) => {
                let arguments = self.arguments(&test.args, "");
                format!("({} is {}({arguments}))", self.rewrite(&test.expr), test.name)
            }
            Expr::GetAttr(attribute) if is_method_name(attribute.name) => {
                format!(r#"{}|py.attribute("{}")"#, self.rewrite(&attribute.expr), attribute.name)
            }
            Expr::GetAttr(attribute) => self.attribute(attribute),
            Expr::GetItem(item) => {
                let key = self.rewrite(&item.subscript_expr);
                format!("{}|py.item({key})", self.rewrite(&item.expr))
            }
            Expr::Slice(slice) => {
                let bounds = [&slice.start, &slice.stop, &slice.step].map(|at| self.optional(at));
                format!(
                    "({}|py.sliceable)[{}]|py.made",
                    self.rewrite(&slice.expr),
                    bounds.join(":")
                )
            }
            Expr::Call(call) => format!("{}|py.made", self.call(call)),
        }
    }

    pub(super) fn call(&self, call: &Call<'_>) -> String {
        let (callee, filter) = match &call.expr {
            Expr::Var(name) if self.macros_with_defaults.contains(name.id) => {
                (name.id.to_owned(), "|py.passed")
            }
            // `loop.changed` compares its arguments.
            Expr::GetAttr(method) if method.name == "changed" => {
                (self.attribute(method), "|py.read")
            }
            Expr::GetAttr(method) => (self.attribute(method), ""),
            other => (self.primary(other), ""),
        };
        format!("{callee}({})", self.arguments(&call.args, filter))
    }

    fn binary(&self, binary: &BinOp<'_>) -> String {
        let left = self.rewrite(&binary.left);
        let right = self.rewrite(&binary.right);
        let filter = |name| format!("{left}|py.{name}({right})");
        let compare = |kind| format!(r#"{left}|py.compare("{}", {right})"#, comparison(kind));
        let native = |operator| {
            // A long chain of one operator would otherwise nest beyond what the parser takes.
            let is_chain = matches!(&binary.left, Expr::BinOp(inner)
                if std::mem::discriminant(&inner.op) == std::mem::discriminant(&binary.op));
            let left = if is_chain { &left[1..left.len() - 1] } else { &left };
            format!("({left} {operator} {right})")
        };
        match binary.op {
            BinOpKind::Add => filter("add"),
            BinOpKind::Mul => filter("multiply"),
            BinOpKind::Rem => filter("percent"),
            BinOpKind::Concat => filter("concatenate"),
            BinOpKind::Eq => compare(CompareOpKind::Eq),
            BinOpKind::Ne => compare(CompareOpKind::Ne),
            BinOpKind::Lt => compare(CompareOpKind::Lt),
            BinOpKind::Lte => compare(CompareOpKind::Lte),
            BinOpKind::Gt => compare(CompareOpKind::Gt),
            BinOpKind::Gte => compare(CompareOpKind::Gte),
            BinOpKind::In => compare(CompareOpKind::In),
            BinOpKind::ScAnd => native("and"),
            BinOpKind::ScOr => native("or"),
            BinOpKind::Sub => native("-"),
            BinOpKind::Div => native("/"),
            BinOpKind::FloorDiv => native("//"),
            BinOpKind::Pow => native("**"),
        }
    }

    fn choices(&self, choice: &IfExpr<'_>) -> String {
        let first =
            format!("{} if {}", self.rewrite(&choice.true_expr), self.rewrite(&choice.test_expr));
        match &choice.false_expr {
            None => first,
            Some(Expr::IfExpr(next)) => format!("{first} else {}", self.choices(next)),
            Some(last) => format!("{first} else {}", self.rewrite(last)),
        }
    }

    fn attribute(&self, attribute: &GetAttr<'_>) -> String {
        format!("{}.{}", self.primary(&attribute.expr), attribute.name)
    }

    /// In a form that a dot or a call may follow.
    fn primary(&self, expression: &Expr<'_>) -> String {
        match expression {
            Expr::Var(variable) => variable.id.to_owned(),
            Expr::GetAttr(inner) if !is_method_name(inner.name) => self.attribute(inner),
            other => format!("({})", self.rewrite(other)),
        }
    }

    /// Each single argument is put through `filter`.
    fn arguments(&self, arguments: &[CallArg<'_>], filter: &str) -> String {
        let each = arguments.iter().map(|argument| match argument {
            CallArg::Pos(value) => format!("{}{filter}, ", self.rewrite(value)),
            CallArg::Kwarg(name, value) => format!("{name}={}{filter}, ", self.rewrite(value)),
            CallArg::PosSplat(values) => format!("*{}|py.iterable, ", self.rewrite(values)),
            CallArg::KwargSplat(values) => format!("**{}|py.read, ", self.rewrite(values)),
        });
        each.collect()
    }

    fn items(&self, items: &[Expr<'_>]) -> String {
        items.iter().map(|item| self.rewrite(item) + ", ").collect()
    }

    fn optional(&self, expression: &Option<Expr<'_>>) -> String {
        expression.as_ref().map(|expression| self.rewrite(expression)).unwrap_or_default()
    }
}

fn comparison(kind: CompareOpKind) -> &'static str {
    match kind {
        CompareOpKind::Eq => "==",
        CompareOpKind::Ne => "!=",
        CompareOpKind::Lt => "<",
        CompareOpKind::Lte => "<=",
        CompareOpKind::Gt => ">",
        CompareOpKind::Gte => ">=",
        CompareOpKind::In => "in",
        CompareOpKind::NotIn => "not in",
    }
}

fn literal(value: &Value) -> String {
    // A number that is too large for a float would print as a variable's name.
    value.as_str().map_or_else(|| format!("{value:?}").replace("inf", "1e999"), quoted)
}

/// A string literal on one line. minijinja reads each of JSON's escapes.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
