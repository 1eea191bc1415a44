add_subdirectory(assembler)

# Everything but main, so that tests and fuzzers can link it.
file(GLOB sources CONFIGURE_DEPENDS *.c net/*.c jobs/*.c monitor/*.c query/*.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(kiln_server STATIC ${sources})
target_link_libraries(kiln_server PUBLIC kiln_compiler kiln_protocol kiln_cache kiln_assembler
                      PkgConfig::UV PkgConfig::SSL PkgConfig::CRYPTO PkgConfig::INIH
                      Threads::Threads)

# Debian's inih can be told to take lines of over 200 bytes. With any other, they are refused.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::INIH)
check_symbol_exists(ini_max_line ini.h KILN_HAS_INI_MAX_LINE)
unset(CMAKE_REQUIRED_LIBRARIES)
if(KILN_HAS_INI_MAX_LINE)
    set_source_files_properties(lines.c PROPERTIES COMPILE_DEFINITIONS KILN_HAS_INI_MAX_LINE)
endif()

pkg_search_module(HIREDIS IMPORTED_TARGET hiredis)
if(HIREDIS_FOUND)
    file(GLOB fleet_sources CONFIGURE_DEPENDS fleet/*.c)
    list(FILTER fleet_sources EXCLUDE REGEX "/absent\\.c$")
    target_sources(kiln_server PRIVATE ${fleet_sources})
    target_link_libraries(kiln_server PRIVATE PkgConfig::HIREDIS)
else()
    target_sources(kiln_server PRIVATE fleet/absent.c)
    message(WARNING "libhiredis-dev is missing, so kilnd will have no --fleet")
endif()

pkg_search_module(MICROHTTPD IMPORTED_TARGET libmicrohttpd)
if(MICROHTTPD_FOUND)
    target_link_libraries(kiln_server PRIVATE PkgConfig::MICROHTTPD)
    set_source_files_properties(monitor/http.c PROPERTIES COMPILE_DEFINITIONS KILN_HAS_HTTP)
else()
    message(WARNING "libmicrohttpd-dev is missing, so kilnd will have no --metrics")
endif()

add_executable(kilnd main.c)
target_link_libraries(kilnd PRIVATE kiln_server)
