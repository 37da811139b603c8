shoal_library(server
  SOURCES api_key.cpp choice_writer.cpp connection.cpp dispatcher.cpp fields.cpp generation_calls.cpp http.cpp
          message_pack.cpp metrics.cpp openai_request.cpp origin_guard.cpp outbox.cpp policy_call.cpp response.cpp
          served_model.cpp server.cpp service.cpp tokenizer_calls.cpp websocket.cpp
  PUBLIC shoal_policy
  PRIVATE Boost::headers PkgConfig::SODIUM Threads::Threads)
# Templates make up most of this, and the time goes to system calls.
target_compile_options(shoal_server PRIVATE $<$<CONFIG:Release>:-O1> $<$<CONFIG:Debug>:-O0>)
