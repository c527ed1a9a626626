// An ordinary C++ program that goes through much of libstdc++: streams, regular expressions,
// containers, threads and exceptions.
#include <future>
#include <iomanip>
#include <iostream>
#include <map>
#include <regex>
#include <sstream>

static std::string tally(int seed)
{
	const std::regex word("([a-z]+)([0-9]*)");
	std::map<std::string, long> totals;
	std::ostringstream out;

	for (int i = 0; i < 30; i++) {
		std::string text(1 + i % 3, 'a' + i * seed % 7);
		std::smatch match;

		text += i % 5 ? std::to_string(i) : "";
		std::regex_match(text, match, word);
		try {
			totals[match[1]] += std::stoi(match[2]);
		} catch (const std::invalid_argument &) {
			totals["failed"]++;
		}
	}
	for (const auto &[name, total] : totals)
		out << std::setw(8) << name << std::setw(10) << total / 3.0 << '\n';
	return out.str();
}

int main()
{
	auto first = std::async(std::launch::async, tally, 3);
	auto second = std::async(std::launch::async, tally, 5);

	std::cout << first.get() << second.get();
}
