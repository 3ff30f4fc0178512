// The expected texts are those of Python's jinja2, set up as transformers does it.
#include <doctest/doctest.h>

#include <initializer_list>
#include <stdexcept>
#include <string>
#include <utility>

#include "../../examples/support/jinja/template.hpp"
#include "support/messages.hpp"

namespace {

namespace jinja = examples::jinja;
using TemplateCases = std::initializer_list<std::pair<std::string, std::string>>;

jinja::Text rendered(const std::string& source) {
  using jinja::Text;
  const jinja::Value system =
      jinja::Dict{{Text("role"), Text("system")}, {Text("content"), Text(" Be brief.\u3000\n", 0)}};
  const jinja::Value user = jinja::Dict{{Text("role"), Text("user")}, {Text("content"), Text("é?", 1)}};
  constexpr std::time_t mid_july_2024 = 1'721'044'800;
  return jinja::Template(source, "model.gguf").render({{"messages", jinja::List{system, user}}}, mid_july_2024);
}

void check_rendered(TemplateCases cases) {
  for (const auto& entry : cases)
    CHECK_MESSAGE(std::string(rendered(entry.first).bytes()) == entry.second, entry.first);
}

void check_templates_refused(TemplateCases cases) {
  for (const auto& entry : cases) {
    tests::check_throws<std::runtime_error>([&] { rendered(entry.first); }, {"model.gguf", entry.second});
  }
}

std::string many_times(const std::string& part) {
  std::string all;
  for (int count = 0; count < 5000; ++count) all += part;
  return all;
}

}  // namespace

TEST_CASE("jinja: whitespace around tags") {
  check_rendered({
      {"a\n  {% if true %}\n  b\n  {% endif %}\nc\n", "a\n  b\nc"},
      {"a {% if true %} b {% endif %} c\n\n", "a  b  c\n"},
      {"  {{ 1 }}\n  {# note #}\n2", "  1\n2"},
      {"a \n{{- 1 -}} \n b {#- note -#} c {%- if true -%} d {% endif %}", "a1bcd "},
      {" {%+ if true +%}\n{% endif %}", " \n"},
      {"{% if true %}\r\n\t{% endif %}a\r\nb { }}", "a\nb { }}"},
  });
}

TEST_CASE("jinja: expressions") {
  check_rendered({
      {R"({{ 'a\n' "\"\u00e9\x41\101\d}}" }})", "a\n\"éAA\\d}}"},
      {"{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 2 * 3 ~ 4 }}", "7 -4 2 64"},
      {"{{ '' or 'b' }} {{ 0 and x.y }} {{ not 1 == 2 }} {{ none }}", "b 0 True None"},
      {"{{ 'a' if x }}|{{ 'a' if x is defined else 'b' }}|{{ not x is none }}", "|b|True"},
      {"{{ 'role' in messages[0] }} {{ 'a' not in ('a', 'b') }} {{ 'ie' in 'brief' }}", "True False True"},
      {"{{ '<' + messages[0]['content'] | trim + '>' }}{{ messages[-1].content | length }}", "<Be brief.>2"},
      {"{{ messages[1:][0].role }} {{ 'aébc'[::-1] }} {{ 'abcd'[-3:9:2] }}{{ messages[2] }}", "user cbéa bd"},
      {"{{ {'a': {'b': 1}}.a.b }} {{ messages[0].get('name', 2) }} {{ x | default(3) }}", "1 2 3"},
      {"{{ 'a,b,c'.split(',', 1) | join('+') }} {{ 'xaxbx'.lstrip('x').replace('x', '..') }}", "a+b,c a..b.."},
      {"{{ 'uSer' | capitalize }} {{ 'ab'.startswith(('x', 'a')) }} {{ 'ab'.endswith('a') }}", "User True False"},
      {"{{ messages[0] == messages | first }} {{ messages[0] == messages[1] }} {{ 1 == '1' }}", "True False False"},
      {"{{ strftime_now('%b %Y') if strftime_now is defined }}", "Jul 2024"},
  });
}

TEST_CASE("jinja: statements and scopes") {
  check_rendered({
      {"{% for c in 'abc' if c != 'c' %}{{ loop.index0 }}{{ c }}{{ loop.last }} {% endfor %}", "0aFalse 1bTrue "},
      {"{% for c in x %}a{% else %}b{% endfor %}{% for c in 'a' %}a{% else %}b{% endfor %}", "ba"},
      {"{% set n = 0 %}{% for c in 'ab' %}{% set n = n + 1 %}{{ n }}{% endfor %}{{ n }}", "110"},
      {"{% set s = namespace(n=0) %}{% for c in 'ab' %}{% set s.n = s.n + 1 %}{% endfor %}{{ s.n }}", "2"},
      {"{% for n in range(9) %}\n"
       "{% if n == 1 %}{% continue %}{% elif n > 2 %}{% break %}{% else %}{{ n }}{% endif %}\n"
       "{% endfor %}",
       "02"},
      {"{% for k, v in messages[1].items() %}{{ k }}={{ v }};{% endfor %}", "role=user;content=é?;"},
      {"{% set a %}x{{ 1 }}{% endset %}{% generation %}{{ a }}{% endgeneration %}{{ a }}", "x1x1"},
      {"{% macro m(a, b=1) %}{{ a }}{% endmacro %}\n"
       "{% if tools %}{{ m(tools | tojson(indent=4)) ~ 1.5 }}{% endif %}a",
       "a"},
  });
}

TEST_CASE("jinja: text from a message is known as such after any operation") {
  const jinja::Text text = rendered(
      "{% set a %}<{{ messages[0].content | trim | replace(' ', '_') | upper }}{% endset %}{{ a[:-1] ~ '>' }}"
      "{% for key in {messages[1].content: 0} %}{{ key[-1] }}{% endfor %}");
  REQUIRE(std::string(text.bytes()) == "<BE_BRIEF>?");
  std::string owners;
  for (std::size_t at = 0; at < text.bytes().size(); ++at) owners += text.has_quote_in(at, 1) ? 'm' : 't';
  CHECK(owners == "tmmtmmmmmtm");
}

TEST_CASE("jinja: what cannot be followed is named, with its line") {
  check_templates_refused({
      {"\n\n{{ messages | tojson }}", "line 3: the filter tojson"},
      {"{{ 1 is odd }}", "the test odd"},
      {"{{ 'a'.title() }}", "the method title"},
      {"{{ messages[0].items is defined }}", "the method items"},
      {"{{ 'a b'.split() }}", "with 0 arguments"},
      {"{{ x | default(boolean=true) }}", "named argument boolean"},
      {"{{ 'é' | upper }}", "beyond ASCII"},
      {"{% macro m() %}{% endmacro %}{{ m() }}", "the macro m"},
      {"{% include 'a' %}", "the tag include"},
      {"{{ 1 < 2 < 3 }}", "chain of comparisons"},
      {"{{ 1.5 }}", "1.5"},
      {"{{ 4 / 2 }}", "the operator /"},
      {"{{ messages }}", "printing a list"},
      {"{{ 'a' + x }}", "the undefined x"},
      {"{{ x.y }}", "the undefined x"},
      {"{{ 1 % 0 }}", "division by zero"},
      {"{{ raise_exception('Roles must alternate') }}", "Roles must alternate"},
      {"{% if x %}\n", "expected endif"},
      {"{% break %}", "outside a loop"},
      {"\n{{ 'a }}", "line 2: a string is never closed"},
      {"{{ a ", "lacks its }}"},
      {"\xFF", "not UTF-8"},
  });
}

TEST_CASE("jinja: nesting, steps and sizes are bounded") {
  const std::string again = "{% set s = namespace(a='a') %}{% for n in range(99) %}{% set s.a = ";
  check_templates_refused({
      {"{{ " + many_times("(") + " }}", "nested too deeply"},
      {"{{ " + many_times("not ") + "1 }}", "nested too deeply"},
      {"{{ " + many_times("1 + ") + "1 }}", "nested too deeply"},
      {many_times("{% if 1 %}"), "nested too deeply"},
      {again + "[s.a] %}{% endfor %}", "nested too deeply"},
      {again + "s.a + s.a %}{% endfor %}", "longer than 8 MiB"},
      {again + "[s.a, s.a] %}{% endfor %}", "larger than 8 MiB"},
      {again + "s %}{% endfor %}", "namespace inside"},
      {"{% for n in range(9999) %}" + many_times("a") + "{% endfor %}", "longer than 8 MiB"},
      {"{% for n in range(9999) %}{% for m in range(9999) %}{% endfor %}{% endfor %}", "too many steps"},
  });
}
