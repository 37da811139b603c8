shoal_library(eval
  FOLDERS compare data pages results scoring suite
  PUBLIC shoal_runs shoal_records
  PRIVATE shoal_image shoal_text Boost::headers HDF5::HDF5 ZLIB::ZLIB)

# The pages' style and script are compiled in.
file(READ pages/page.css style)
file(READ pages/item_list.js script)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pages/page.css pages/item_list.js)
file(CONFIGURE OUTPUT generated/page_assets.h @ONLY CONTENT [[
#pragma once
namespace shoal::eval {
inline constexpr const char* kPageStyle = R"css(@style@)css";
inline constexpr const char* kItemListScript = R"js(@script@)js";
}
]])
target_include_directories(shoal_eval SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
