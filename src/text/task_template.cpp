#include "text/task_template.h"

#include "text/jinja/budget.h"
#include "text/jinja/from_json.h"
#include "text/jinja/parser.h"
#include "text/jinja/renderer.h"
#include "text/utf8.h"

namespace shoal {

struct TaskTemplate::Program {
  jinja::Block statements;
  std::string flag;
};

TaskTemplate::TaskTemplate(std::string_view source, std::string_view flag) {
  require_valid_utf8(source, flag);
  program_ = std::make_shared<const Program>(
      Program{jinja::parse(source, flag, jinja::Dialect::task), std::string(flag)});
}

std::string TaskTemplate::render(const OrderedJson& variables) const {
  const jinja::Budget budget;
  return jinja::render(program_->statements, jinja::variables_of(variables), program_->flag,
                       jinja::Dialect::task);
}

}  // namespace shoal
