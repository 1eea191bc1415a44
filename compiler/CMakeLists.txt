file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS *.h)

# Cache keys hold a hash of these sources, so that no change to them can serve stale code.
set(identity ${CMAKE_CURRENT_BINARY_DIR}/identity.c)
add_custom_command(
    OUTPUT ${identity}
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR} -DOUTPUT=${identity}
            -P ${PROJECT_SOURCE_DIR}/cmake/CompilerIdentity.cmake
    DEPENDS ${sources} ${headers} ${PROJECT_SOURCE_DIR}/cmake/CompilerIdentity.cmake)

# The table of targets also serves programs that have no compiler.
add_library(kiln_target STATIC target.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/target.c)

add_library(kiln_compiler STATIC ${sources} ${identity})
target_link_libraries(kiln_compiler PUBLIC kiln_target PkgConfig::MSGPACK m)
