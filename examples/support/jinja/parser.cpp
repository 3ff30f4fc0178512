#include "parser.hpp"

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <utility>

#include "../files.hpp"
#include "lexer.hpp"

namespace examples::jinja {
namespace {

using Kind = Node::Kind;
using Words = std::initializer_list<std::string_view>;

constexpr int deepest_nesting = 64;   ///< of blocks and brackets
constexpr int greatest_height = 256;  ///< Each operator of a chain such as a + b + c adds one.

class Parser {
 public:
  explicit Parser(std::string_view source) : lexemes_(lex(source)) {}

  Node run() { return body({}); }

 private:
  using Level = Node (Parser::*)();

  [[nodiscard]] const Lexeme& peek(std::size_t ahead = 0) const {
    return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)];
  }

  [[nodiscard]] bool sees(Words words, std::size_t ahead = 0) const {
    const Lexeme& lexeme = peek(ahead);
    const bool is_word = lexeme.kind == Lexeme::Kind::name || lexeme.kind == Lexeme::Kind::symbol;
    return is_word && std::ranges::find(words, lexeme.text) != words.end();
  }

  std::string next() { return lexemes_[at_++].text; }

  bool take(std::string_view word) {
    if (!sees({word})) return false;
    ++at_;
    return true;
  }

  [[noreturn]] void fail_for_lack_of(std::string_view what) const {
    fail("line ", peek().line, ": expected ", what, ", but found ", peek().text);
  }

  void expect(std::string_view word) {
    if (!take(word)) fail_for_lack_of(word);
  }

  std::string name() {
    if (peek().kind != Lexeme::Kind::name) fail_for_lack_of("a name");
    return next();
  }

  void adopt(Node& parent, Node child) const {
    parent.height = std::max(parent.height, child.height + 1);
    if (parent.height > greatest_height) fail("line ", peek().line, ": an expression is nested too deeply");
    parent.children.push_back(std::move(child));
  }

  template <class... Children>
  [[nodiscard]] Node make(Kind kind, std::string text = "", Children... children) const {
    Node node{kind, std::move(text), {}, lexemes_[std::max<std::size_t>(at_, 1) - 1].line, 1};
    (adopt(node, std::move(children)), ...);
    return node;
  }

  /// Every cycle of calls goes through here.
  Node nested(Level level) {
    if (++depth_ > deepest_nesting) fail("line ", peek().line, ": blocks or brackets are nested too deeply");
    Node node = (this->*level)();
    --depth_;
    return node;
  }

  /// Statements up to the tag that starts with one of `ends`, whose name is then next. With none, up to the end.
  Node body(Words ends) {
    Node sequence = make(Kind::sequence);
    while (peek().kind != Lexeme::Kind::end) {
      if (take("{{")) {
        adopt(sequence, make(Kind::print, "", expression()));
        expect("}}");
      } else if (take("{%")) {
        if (sees(ends)) return sequence;
        adopt(sequence, nested(&Parser::statement));
        expect("%}");
      } else {
        adopt(sequence, make(Kind::print, "", make(Kind::string, next())));
      }
    }
    if (ends.size() > 0) fail_for_lack_of(*ends.begin());
    return sequence;
  }

  /// The end of an opening tag, and the body that follows it.
  Node block(Words ends) {
    expect("%}");
    return body(ends);
  }

  Node closed_block(const std::string& tag) {
    const std::string end = "end" + tag;
    Node contents = block({end});
    expect(end);
    return contents;
  }

  Node statement() {
    const std::string tag = name();
    if (tag == "if") return branches();
    if (tag == "for") return loop();
    if (tag == "set") return assignment();
    if (tag == "break" || tag == "continue") return make(Kind::jump, tag);
    // With this tag, transformers marks an answer for training. It prints its body.
    if (tag == "generation") return make(Kind::print, "", make(Kind::capture, "", closed_block(tag)));
    if (tag != "macro" && tag != "filter" && tag != "call" && tag != "with") {
      const bool is_misplaced = tag.starts_with("end") || tag == "else" || tag == "elif";
      fail("line ", peek().line, ": the tag ", tag, is_misplaced ? " is out of place" : " is not supported");
    }
    Node skipped = tag == "macro" ? make(Kind::macro, name()) : make(Kind::unsupported, "the tag " + tag);
    while (!sees({"%}"}) && peek().kind != Lexeme::Kind::end) next();
    closed_block(tag);
    return skipped;
  }

  Node branches() {
    Node node = make(Kind::branches);
    do {
      adopt(node, disjunction());
      adopt(node, block({"endif", "elif", "else"}));
    } while (take("elif"));
    if (take("else")) adopt(node, block({"endif"}));
    expect("endif");
    return node;
  }

  Node target() {
    Node first = make(Kind::name, name());
    if (take(".")) return make(Kind::attribute, name(), std::move(first));
    if (!sees({","})) return first;
    Node names = make(Kind::list, "", std::move(first));
    while (take(",")) adopt(names, make(Kind::name, name()));
    return names;
  }

  Node loop() {
    Node node = make(Kind::loop, "", target());
    expect("in");
    adopt(node, disjunction());
    adopt(node, take("if") ? expression() : make(Kind::omitted));
    const bool is_recursive = take("recursive");
    adopt(node, block({"endfor", "else"}));
    adopt(node, take("else") ? block({"endfor"}) : make(Kind::sequence));
    expect("endfor");
    if (is_recursive) return make(Kind::unsupported, "a recursive loop");
    return node;
  }

  Node assignment() {
    Node node = make(Kind::set, "", target());
    adopt(node, take("=") ? expression() : make(Kind::capture, "", closed_block("set")));
    return node;
  }

  // Expressions, from the loosest binding to the tightest.

  Node expression() { return nested(&Parser::choice); }

  Node choice() {
    Node value = disjunction();
    while (take("if")) {
      Node condition = disjunction();
      Node other = take("else") ? expression() : make(Kind::omitted);
      value = make(Kind::choice, "", std::move(condition), std::move(value), std::move(other));
    }
    return value;
  }

  Node chain(Words operators, Level operand) {
    Node left = (this->*operand)();
    while (sees(operators)) {
      std::string symbol = next();
      left = make(Kind::binary, std::move(symbol), std::move(left), (this->*operand)());
    }
    return left;
  }

  Node disjunction() { return chain({"or"}, &Parser::conjunction); }
  Node conjunction() { return chain({"and"}, &Parser::negation); }
  Node negation() { return take("not") ? make(Kind::unary, "not", nested(&Parser::negation)) : comparison(); }

  Node comparison() {
    Node left = sum();
    for (int count = 0; sees({"==", "!=", "<", "<=", ">", ">=", "in"}) || (sees({"not"}) && sees({"in"}, 1)); ++count) {
      const bool is_negated = take("not");
      std::string symbol = next();
      left = make(Kind::binary, std::move(symbol), std::move(left), sum());
      if (is_negated) left = make(Kind::unary, "not", std::move(left));
      if (count > 0) left = make(Kind::unsupported, "a chain of comparisons");
    }
    return left;
  }

  Node sum() { return chain({"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain({"~"}, &Parser::product); }
  Node product() { return chain({"*", "/", "//", "%"}, &Parser::power); }
  Node power() { return chain({"**"}, &Parser::filtered); }

  Node filtered() {
    Node value = signed_value();
    while (sees({"|", "is"})) value = next() == "|" ? filter(std::move(value)) : test(std::move(value));
    return value;
  }

  Node filter(Node input) {
    Node node = make(Kind::filter, name(), std::move(input));
    if (take("(")) arguments(node);
    return node;
  }

  Node test(Node input) {
    const bool is_negated = take("not");
    Node node = make(Kind::test, name(), std::move(input));
    if (take("(")) {
      arguments(node);
    } else if (peek().kind == Lexeme::Kind::symbol ? sees({"[", "{"}) : !sees({"else", "or", "and"})) {
      adopt(node, accessed());
    }
    if (is_negated) return make(Kind::unary, "not", std::move(node));
    return node;
  }

  Node signed_value() {
    if (!sees({"-", "+"})) return accessed();
    std::string sign = next();
    return make(Kind::unary, std::move(sign), nested(&Parser::signed_value));
  }

  Node accessed() {
    Node value = primary();
    while (sees({".", "[", "("})) {
      if (take("[")) {
        value = subscript(std::move(value));
      } else if (take("(")) {
        value = make(Kind::call, "", std::move(value));
        arguments(value);
      } else if (take(".") && peek().kind == Lexeme::Kind::number) {
        value = make(Kind::item, "", std::move(value), make(Kind::number, next()));
      } else {
        value = make(Kind::attribute, name(), std::move(value));
      }
    }
    return value;
  }

  Node subscript(Node object) {
    const auto bound = [&] { return sees({":", "]"}) ? make(Kind::omitted) : expression(); };
    Node node = make(Kind::item, "", std::move(object), sees({":"}) ? make(Kind::omitted) : expression());
    if (take(":")) {
      node.kind = Kind::slice;
      adopt(node, bound());
      adopt(node, take(":") ? bound() : make(Kind::omitted));
    }
    expect("]");
    return node;
  }

  /// Calls `read_one` for each entry up to `closing`. A comma may follow the last.
  template <class Read>
  void entries(std::string_view closing, Read read_one) {
    while (!take(closing)) {
      read_one();
      if (!sees({closing}) && !take(",")) fail_for_lack_of(closing);
    }
  }

  void arguments(Node& call) {
    entries(")", [&] {
      if (!sees({"="}, 1)) return adopt(call, expression());
      std::string keyword = name();
      expect("=");
      adopt(call, make(Kind::keyword, std::move(keyword), expression()));
    });
  }

  Node primary() {
    if (peek().kind == Lexeme::Kind::name) return make(Kind::name, next());
    if (peek().kind == Lexeme::Kind::number) return make(Kind::number, next());
    if (peek().kind == Lexeme::Kind::string) {
      Node joined = make(Kind::string, next());
      while (peek().kind == Lexeme::Kind::string) joined.text += next();
      return joined;
    }
    Node node = make(Kind::list);
    if (take("{")) {
      node.kind = Kind::dict;
      entries("}", [&] {
        adopt(node, expression());
        expect(":");
        adopt(node, expression());
      });
    } else if (take("[")) {
      entries("]", [&] { adopt(node, expression()); });
    } else if (take("(")) {
      bool is_tuple = false;
      entries(")", [&] {
        adopt(node, expression());
        is_tuple = is_tuple || sees({","});
      });
      if (!is_tuple && !node.children.empty()) return std::move(node.children[0]);
    } else {
      fail_for_lack_of("a value");
    }
    return node;
  }

  std::vector<Lexeme> lexemes_;
  std::size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace

Node parse(std::string_view source) { return Parser(source).run(); }

}  // namespace examples::jinja
