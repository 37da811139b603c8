#pragma once

#include <initializer_list>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "shoal/request.h"

namespace shoal::eval {

// Blind to case, and to spaces for underscores.
bool names_match(std::string_view a, std::string_view b);

// A record's values by column, read alike whether they are JSON or a table's text. Null counts as absent.
class Fields {
 public:
  Fields(JsonObject record, bool is_from_table) : record_(std::move(record)), is_from_table_(is_from_table) {}

  const JsonObject& record() const { return record_; }
  bool is_from_table() const { return is_from_table_; }
  const std::string& place() const { return record_.origin(); }

  // The column as the record spells it, which may differ in case; empty if there is none.
  std::string find(std::string_view name) const;
  // That of `chosen`, which must be there, or else of the first of `usual` that has a value. It is then
  // taken.
  std::string choose(const std::optional<std::string>& chosen,
                     std::initializer_list<std::string_view> usual) const;
  std::string choose(const std::optional<std::string>& chosen, std::span<const std::string_view> usual) const;
  // Notes that a column has a role in the item, and returns it.
  std::string take(std::string column) const { return *taken_.insert(std::move(column)).first; }
  // Those with a value and without a role.
  std::vector<std::string> untaken() const;
  [[noreturn]] void reject_missing(std::string_view name) const;

  // In a table, lists are Python literals.
  Json value(const std::string& column) const;
  // The same for a list that JSON holds as text, and then for a dictionary too.
  Json literal(const std::string& column) const;
  Json structure(const std::string& column) const;
  // Numbers and truth values count as text. Absent is empty.
  std::string text(const std::string& column) const;
  // A lone value is a list of one.
  std::vector<std::string> texts(const std::string& column) const;
  std::vector<std::string> texts_in(const Json& value, const std::string& column) const;
  // [x, y] pairs or {"x": ..., "y": ...} objects.
  std::vector<Point> points(const std::string& column) const;
  // A list of numbers, or equally long lists of them, joined.
  std::vector<double> numbers(const std::string& column) const;
  // As JSON. In a table, a plain whole number is a number, also as the 7.0 that pandas writes.
  std::string id(const std::string& column) const;
  // A column that is the request's `key`, typed as a JSON line has it.
  Json setting(const std::string& column, std::string_view key) const;

 private:
  std::string text_of(const Json& value, const std::string& column) const;

  JsonObject record_;
  bool is_from_table_;
  mutable std::set<std::string> taken_;
};

}  // namespace shoal::eval
